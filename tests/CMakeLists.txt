find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
find_package(Threads REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(test_isas portable avx2 avx2-vnni avx512 avx512-vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(test_isas portable neon neon-dot)
else()
  set(test_isas portable)
endif()

add_subdirectory(support)

# swiglu_add_test(NAME [PER_ISA] [NO_BLAS] [SOURCES file...] [LIBRARIES target...])
#
# Builds test_NAME.c as a cmocka program. PER_ISA runs it once for each instruction set, as the
# test NAME.ISA, which is skipped where the CPU lacks that set. NO_BLAS links swiglu::infer alone.
function(swiglu_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "PER_ISA;NO_BLAS" "" "SOURCES;LIBRARIES")
  set(program test_${name})
  add_executable(${program} ${program}.c ${arg_SOURCES})
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${program} PRIVATE ${arg_LIBRARIES} test_support)
  if(NOT arg_NO_BLAS)
    target_link_libraries(${program} PRIVATE swiglu::swiglu)
  endif()
  if(NOT arg_PER_ISA)
    add_test(NAME ${name} COMMAND ${program})
    set_tests_properties(${name} PROPERTIES LABELS library ENVIRONMENT OMP_WAIT_POLICY=passive)
    return()
  endif()
  target_link_libraries(${program} PRIVATE test_skip_missing_isa)
  foreach(isa IN LISTS test_isas)
    add_test(NAME ${name}.${isa} COMMAND ${program})
    set_tests_properties(${name}.${isa} PROPERTIES
      LABELS library SKIP_RETURN_CODE 77 ENVIRONMENT "SWIGLU_ISA=${isa};OMP_WAIT_POLICY=passive")
  endforeach()
endfunction()
swiglu_add_test(encode NO_BLAS)
swiglu_add_test(init NO_BLAS)

if(SWIGLU_EXAMPLES)
  add_subdirectory(examples)
endif()

add_subdirectory(models)
