# One archive, two targets: swiglu::infer links without BLAS, and swiglu::swiglu adds it.
add_library(swiglu_infer STATIC
  error.c)
add_library(swiglu INTERFACE ../include/swiglu.h)
add_library(swiglu::infer ALIAS swiglu_infer)
add_library(swiglu::swiglu ALIAS swiglu)
add_dependencies(swiglu swiglu_infer)
target_link_libraries(swiglu INTERFACE swiglu_infer)

set_target_properties(swiglu_infer PROPERTIES
  OUTPUT_NAME swiglu EXPORT_NAME infer POSITION_INDEPENDENT_CODE ON
  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(swiglu_infer
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE .)
target_link_libraries(swiglu_infer PRIVATE m)
target_compile_definitions(swiglu_infer PRIVATE _DEFAULT_SOURCE)

# These come after a parent's flags, and so win over its -Ofast. The tiles need -O3 to stay in
# registers, whatever the build type.
target_compile_options(swiglu_infer PRIVATE -O3 -fno-fast-math -ffp-contract=off -fno-math-errno)

if(SWIGLU_OPENMP)
  find_package(OpenMP REQUIRED COMPONENTS C)
  target_link_libraries(swiglu_infer PRIVATE OpenMP::OpenMP_C)
endif()

if(SWIGLU_BLAS)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(SWIGLU_OPENBLAS REQUIRED IMPORTED_TARGET GLOBAL openblas)
  target_compile_definitions(swiglu_infer PRIVATE SWIGLU_HAS_BLAS)
  target_include_directories(swiglu_infer SYSTEM PRIVATE ${SWIGLU_OPENBLAS_INCLUDE_DIRS})
  target_link_libraries(swiglu INTERFACE PkgConfig::SWIGLU_OPENBLAS)
endif()
