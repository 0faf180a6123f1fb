swiglu_add_test(isa NO_BLAS INTERNAL)
target_compile_definitions(test_isa PRIVATE EMULATED_VNNI=$<BOOL:${SWIGLU_EMULATE_VNNI}>
                           EMULATED_AVX512=$<BOOL:${SWIGLU_EMULATE_AVX512}>)

add_test_tool(digests)
set(simd_isas ${test_isas})
list(POP_FRONT simd_isas portable first_simd_isa)
foreach(isa IN LISTS simd_isas)
  add_test(NAME digests.${isa} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compare_digests.sh
           ${first_simd_isa} ${isa} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:digests>
           WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  run_test_on(digests.${isa} ${isa})
endforeach()
