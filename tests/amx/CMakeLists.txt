if(NOT "avx512-amx" IN_LIST mixed_isas OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()

add_library(test_emulated_amx OBJECT avx2_strips.c emulator.c stand_in.c)
set_source_files_properties(avx2_strips.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
target_compile_options(test_emulated_amx PRIVATE -O2)
target_include_directories(test_emulated_amx PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_emulated_amx PRIVATE test_support)
target_link_options(test_emulated_amx INTERFACE LINKER:--wrap=syscall,--wrap=swiglu_amx_works)

# Runs test_NAME with AMX stacked on that instruction set. More arguments join its environment.
function(run_on_emulated_amx name isa)
  set(test ${name}.emulated-amx.${isa})
  add_test(NAME ${test} COMMAND test_${name})
  run_test_on(${test} ${isa})
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT TESTS_EMULATE_AMX=1 ${ARGN})
endfunction()

add_executable(test_amx test_amx.c)
set_target_properties(test_amx PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_include_directories(test_amx PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_amx PRIVATE test_support test_skip_missing_isa)
foreach(name amx mixed_precision differential mixed_backward experts_backward mixed_training)
  target_link_libraries(test_${name} PRIVATE test_emulated_amx)
endforeach()

run_on_emulated_amx(amx avx2)
run_on_emulated_amx(mixed_precision avx2)
run_on_emulated_amx(mixed_precision avx512-bf16)
run_on_emulated_amx(differential avx2 PROPERTY_CASES=40)
run_on_emulated_amx(mixed_backward avx2)
run_on_emulated_amx(experts_backward avx2 PROPERTY_CASES=12)
run_on_emulated_amx(mixed_training avx2)

# For tests/ggml/run.
if(TARGET ggml-swiglu)
  add_library(ggml-swiglu-amx MODULE module.c ../support/process.c $<TARGET_OBJECTS:ggml-swiglu>)
  set_target_properties(ggml-swiglu-amx PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set_target_properties(test_emulated_amx PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(ggml-swiglu-amx PRIVATE
    test_emulated_amx swiglu_without_openmp test_support ${CMAKE_DL_LIBS})
  target_link_options(ggml-swiglu-amx PRIVATE LINKER:-z,nodelete,--exclude-libs,ALL)
endif()
