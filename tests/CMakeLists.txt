find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
find_package(Threads REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(test_isas portable avx2 avx2-vnni avx512 avx512-vnni avx512-bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(test_isas portable neon neon-dot neon-i8mm)
else()
  set(test_isas portable)
endif()
set(f32_isas ${test_isas})
list(FILTER f32_isas EXCLUDE REGEX -)

add_subdirectory(support)

function(run_test_on test isa)
  set_tests_properties(${test} PROPERTIES
    LABELS library SKIP_RETURN_CODE 77 ENVIRONMENT "SWIGLU_ISA=${isa};OMP_WAIT_POLICY=passive")
endfunction()

# swiglu_add_test(NAME [PER_ISA [F32_ONLY]] [NO_BLAS] [SOURCES file...] [LIBRARIES target...])
#
# Builds test_NAME.c as a cmocka program. PER_ISA runs it once for each instruction set, as the
# test NAME.ISA, which is skipped where the CPU lacks that set. F32_ONLY leaves out the sets that
# only add 8 or 16-bit products. NO_BLAS links swiglu::infer alone.
function(swiglu_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "PER_ISA;F32_ONLY;NO_BLAS" "" "SOURCES;LIBRARIES")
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
  if(arg_F32_ONLY)
    set(test_isas ${f32_isas})
  endif()
  foreach(isa IN LISTS test_isas)
    add_test(NAME ${name}.${isa} COMMAND ${program})
    run_test_on(${name}.${isa} ${isa})
  endforeach()
endfunction()

swiglu_add_test(isa NO_BLAS)
target_compile_definitions(test_isa PRIVATE EMULATED_VNNI=$<BOOL:${SWIGLU_EMULATE_VNNI}>
                           EMULATED_AVX512=$<BOOL:${SWIGLU_EMULATE_AVX512}>)
target_include_directories(test_isa PRIVATE ${PROJECT_SOURCE_DIR}/src)
swiglu_add_test(base NO_BLAS)
target_include_directories(test_base PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(NOT CMAKE_C_FLAGS MATCHES "sanitize|coverage|profile") # instrumented frames are larger
  swiglu_add_test(stack PER_ISA)
endif()
swiglu_add_test(sizes)
swiglu_add_test(kernel_refusals)
swiglu_add_test(training_refusals)
swiglu_add_test(inference_refusals NO_BLAS)
foreach(name elementwise gating conversions rmsnorm calibrate)
  swiglu_add_test(${name} PER_ISA F32_ONLY NO_BLAS)
endforeach()
foreach(name training gradients monitor)
  swiglu_add_test(${name} PER_ISA F32_ONLY)
endforeach()
foreach(name decode linear layer shard compression)
  swiglu_add_test(${name} PER_ISA NO_BLAS)
endforeach()
foreach(name same_bits properties allocations float_mode far_rows corners)
  swiglu_add_test(${name} PER_ISA)
endforeach()
target_link_options(test_allocations PRIVATE LINKER:--wrap=posix_memalign,--wrap=free)

foreach(program sweep digests)
  add_executable(${program} ${program}.c)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${program} PRIVATE test_support test_skip_missing_isa)
endforeach()

set(full_sweeps "")
foreach(isa IN LISTS f32_isas)
  add_test(NAME sweep_sample.${isa} COMMAND sweep 4099)
  run_test_on(sweep_sample.${isa} ${isa})
  list(APPEND full_sweeps COMMAND SWIGLU_ISA=${isa} ${CMAKE_CROSSCOMPILING_EMULATOR}
       $<TARGET_FILE:sweep> || test $$? = 77)
endforeach()
add_custom_target(full-sweep ${full_sweeps} USES_TERMINAL)

set(simd_isas ${test_isas})
list(POP_FRONT simd_isas portable first_simd_isa)
foreach(isa IN LISTS simd_isas)
  add_test(NAME digests.${isa} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compare_digests.sh
           ${first_simd_isa} ${isa} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:digests>)
  run_test_on(digests.${isa} ${isa})
endforeach()

add_test(NAME includes
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_includes ${PROJECT_SOURCE_DIR}/src)
add_test(NAME one_file_list
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/platforms/check_list ${PROJECT_SOURCE_DIR}/src)
add_test(NAME includes.planted COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_check_includes)

swiglu_add_test(encode NO_BLAS)
swiglu_add_test(init NO_BLAS)

if(SWIGLU_EXAMPLES)
  add_subdirectory(examples)
endif()

add_subdirectory(threads)
add_subdirectory(engines)
add_subdirectory(models)
