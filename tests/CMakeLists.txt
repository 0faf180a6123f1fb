if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(test_isas portable avx2 avx2-vnni avx512 avx512-vnni avx512-bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(test_isas portable neon neon-dot neon-i8mm)
else()
  set(test_isas portable)
endif()
set(f32_isas ${test_isas})
list(FILTER f32_isas EXCLUDE REGEX -)
set(mixed_isas ${test_isas})
if("avx512" IN_LIST test_isas)
  list(APPEND mixed_isas avx512-amx)
endif()

function(run_test_on test isa)
  set_tests_properties(${test} PROPERTIES
    LABELS library SKIP_RETURN_CODE 77 ENVIRONMENT "SWIGLU_ISA=${isa};OMP_WAIT_POLICY=passive")
endfunction()

# swiglu_add_test(NAME [PER_ISA [F32_ONLY | MIXED]] [NO_BLAS] [INTERNAL]
#                 [SOURCES file...] [LIBRARIES target...])
#
# Builds test_NAME.c as a cmocka program. PER_ISA runs it once for each instruction set, as the
# test NAME.ISA, which is skipped where the CPU lacks that set. F32_ONLY leaves out the sets that
# only add 8 or 16-bit products, and MIXED adds those that only mixed precision uses. NO_BLAS links
# swiglu::infer alone. INTERNAL lets the test include the headers in src/.
function(swiglu_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "PER_ISA;F32_ONLY;MIXED;NO_BLAS;INTERNAL" ""
                        "SOURCES;LIBRARIES")
  set(program test_${name})
  add_executable(${program} ${program}.c ${arg_SOURCES})
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${program} PRIVATE ${arg_LIBRARIES} test_support)
  if(NOT arg_NO_BLAS)
    target_link_libraries(${program} PRIVATE swiglu::swiglu)
  endif()
  if(arg_INTERNAL)
    target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  endif()
  if(NOT arg_PER_ISA)
    add_test(NAME ${name} COMMAND ${program})
    set_tests_properties(${name} PROPERTIES LABELS library ENVIRONMENT OMP_WAIT_POLICY=passive)
    return()
  endif()
  target_link_libraries(${program} PRIVATE test_skip_missing_isa)
  if(arg_F32_ONLY)
    set(test_isas ${f32_isas})
  elseif(arg_MIXED)
    set(test_isas ${mixed_isas})
  endif()
  foreach(isa IN LISTS test_isas)
    add_test(NAME ${name}.${isa} COMMAND ${program})
    run_test_on(${name}.${isa} ${isa})
  endforeach()
endfunction()

# A program that prints results for one instruction set, and is no cmocka test.
function(add_test_tool program)
  add_executable(${program} ${program}.c)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${program} PRIVATE test_support test_skip_missing_isa)
endfunction()

# The programs are started as the tests themselves are: under the emulator, in a cross build.
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
function(test_runs test macro program)
  add_dependencies(test_${test} ${program})
  target_compile_definitions(test_${test} PRIVATE
    ${macro}="${emulator} '$<TARGET_FILE:${program}>' ")
endfunction()

add_test(NAME includes
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_includes ${PROJECT_SOURCE_DIR}/src)
add_test(NAME one_file_list
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/platforms/check_list ${PROJECT_SOURCE_DIR}/src)
add_test(NAME includes.planted COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_check_includes)

foreach(folder base formats kernels targets gemm ops infer train amx attend checkpoint)
  add_subdirectory(${folder})
endforeach()
if(SWIGLU_EXAMPLES)
  add_subdirectory(examples)
endif()
