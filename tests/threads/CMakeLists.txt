swiglu_add_test(threads PER_ISA SOURCES process.c)
swiglu_add_test(pool NO_BLAS SOURCES process.c)
swiglu_add_test(cgroup NO_BLAS)
target_include_directories(test_cgroup PRIVATE ${PROJECT_SOURCE_DIR}/src)

if(SWIGLU_OPENMP)
  find_package(OpenMP REQUIRED COMPONENTS C)
  swiglu_add_test(openmp NO_BLAS SOURCES process.c LIBRARIES OpenMP::OpenMP_C)
  target_include_directories(test_openmp PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_options(test_openmp PRIVATE LINKER:--wrap=swiglu_os_cpu_quota)
  add_test(NAME openmp.bound COMMAND test_openmp)
  set_tests_properties(openmp.bound PROPERTIES LABELS library ENVIRONMENT OMP_PROC_BIND=true)
endif()

if(SWIGLU_OPENMP AND SWIGLU_BLAS)
  swiglu_add_test(default_gemm SOURCES process.c LIBRARIES OpenMP::OpenMP_C)
  target_link_options(test_default_gemm PRIVATE
    LINKER:--wrap=cblas_sgemm,--wrap=openblas_get_corename,--wrap=swiglu_os_cpu_quota)
  add_test(NAME default_gemm.thread_limit COMMAND test_default_gemm limited)
  set_tests_properties(default_gemm.thread_limit PROPERTIES
    LABELS library TIMEOUT 60 ENVIRONMENT "OMP_THREAD_LIMIT=1;OMP_WAIT_POLICY=passive")
endif()
