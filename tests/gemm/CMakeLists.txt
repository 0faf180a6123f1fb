swiglu_add_test(compression PER_ISA NO_BLAS)
swiglu_add_test(plan NO_BLAS INTERNAL)

if(SWIGLU_OPENMP AND SWIGLU_BLAS)
  find_package(OpenMP REQUIRED COMPONENTS C)
  swiglu_add_test(default_gemm LIBRARIES OpenMP::OpenMP_C)
  target_link_options(test_default_gemm PRIVATE
    LINKER:--wrap=cblas_sgemm,--wrap=openblas_get_corename,--wrap=swiglu_os_cpu_quota)
  add_test(NAME default_gemm.thread_limit COMMAND test_default_gemm limited)
  set_tests_properties(default_gemm.thread_limit PROPERTIES
    LABELS library TIMEOUT 60 ENVIRONMENT "OMP_THREAD_LIMIT=1;OMP_WAIT_POLICY=passive")
endif()
