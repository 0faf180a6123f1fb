# The part that the benchmark shares. It needs nothing but the public header.
add_library(test_basics STATIC blocks.c estimate.c formulas.c reference.c temporary.c)
set_target_properties(test_basics PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(test_basics PUBLIC ..)
target_compile_definitions(test_basics PRIVATE _DEFAULT_SOURCE)
target_compile_options(test_basics PRIVATE -ffp-contract=off)
target_link_libraries(test_basics PUBLIC swiglu::infer m)
if(NOT SWIGLU_TESTS)
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET GLOBAL cmocka)
find_package(Threads REQUIRED)

add_library(test_support STATIC
  adapter_case.c check.c fixture.c guard.c inference_case.c matrices.c model_file.c
  paths.c pool.c process.c program.c random.c training_case.c variants.c)
target_compile_definitions(test_support
  PUBLIC _DEFAULT_SOURCE $<$<BOOL:${SWIGLU_BLAS}>:TESTS_HAVE_BLAS> $<$<BOOL:${SWIGLU_TYPES}>:TESTS_DROP_TYPES>
  PRIVATE FIXTURE_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_compile_options(test_support PUBLIC -ffp-contract=off)
target_link_libraries(test_support PUBLIC test_basics PkgConfig::CMOCKA Threads::Threads)

add_library(test_skip_missing_isa OBJECT skip_missing_isa.c)
target_link_libraries(test_skip_missing_isa PRIVATE swiglu::infer)
