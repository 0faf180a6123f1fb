add_library(test_support STATIC
  check.c estimate.c fixture.c guard.c inference_case.c matrices.c paths.c pool.c random.c
  reference.c training_case.c variants.c)
target_compile_definitions(test_support
  PUBLIC _DEFAULT_SOURCE $<$<BOOL:${SWIGLU_BLAS}>:TESTS_HAVE_BLAS> $<$<BOOL:${SWIGLU_TYPES}>:TESTS_DROP_TYPES>
  PRIVATE FIXTURE_DIRECTORY="${PROJECT_SOURCE_DIR}/tests/fixtures")
target_compile_options(test_support PUBLIC -ffp-contract=off)
target_link_libraries(test_support PUBLIC common PkgConfig::CMOCKA Threads::Threads)

add_library(test_skip_missing_isa OBJECT skip_missing_isa.c)
target_link_libraries(test_skip_missing_isa PRIVATE swiglu::infer)
