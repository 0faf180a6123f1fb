# An earlier build of the library as one more contender. Its header and archive are copied with
# "swiglu_" turned into "earlier_", so that both builds are linked into the program in the same way.
set(SWIGLU_EARLIER_TREE "" CACHE PATH
    "An earlier checkout with its library built in build/, to time it in swiglu-bench")

target_compile_definitions(swiglu-bench PRIVATE BENCH_HAS_EARLIER=$<BOOL:${SWIGLU_EARLIER_TREE}>)
if(NOT SWIGLU_EARLIER_TREE)
  target_compile_definitions(swiglu-bench PRIVATE BENCH_HAS_EARLIER_BACKWARD=0)
  return()
endif()

set(header ${SWIGLU_EARLIER_TREE}/include/swiglu.h)
set(archive ${SWIGLU_EARLIER_TREE}/build/libswiglu.a)
foreach(file IN ITEMS "${header}" "${archive}")
  if(NOT EXISTS "${file}")
    message(FATAL_ERROR "SWIGLU_EARLIER_TREE needs ${file}")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
endforeach()
set(renamed ${CMAKE_CURRENT_BINARY_DIR}/earlier)

file(READ "${header}" text)
string(REPLACE swiglu_ earlier_ text "${text}")
string(REPLACE SWIGLU_ EARLIER_ text "${text}")
file(WRITE ${renamed}/earlier.h "${text}")

execute_process(COMMAND ${CMAKE_NM} --defined-only --extern-only "${archive}"
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " swiglu_[A-Za-z0-9_]+" symbols "${symbols}")
list(REMOVE_DUPLICATES symbols)
list(TRANSFORM symbols REPLACE " swiglu_(.+)" "--redefine-sym=swiglu_\\1=earlier_\\1")
execute_process(COMMAND ${CMAKE_OBJCOPY} ${symbols} "${archive}" ${renamed}/libearlier.a
                COMMAND_ERROR_IS_FATAL ANY)

target_sources(swiglu-bench PRIVATE contenders/earlier.c)
string(REGEX MATCH earlier_layer_backward has_backward "${text}")
target_compile_definitions(swiglu-bench PRIVATE BENCH_HAS_EARLIER_BACKWARD=$<BOOL:${has_backward}>)
if(has_backward)
  target_sources(swiglu-bench PRIVATE contenders/earlier_backward.c)
endif()
target_include_directories(swiglu-bench SYSTEM PRIVATE ${renamed})
target_link_libraries(swiglu-bench PRIVATE ${renamed}/libearlier.a)
