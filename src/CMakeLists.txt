# One archive, two targets: swiglu::infer links without BLAS, and swiglu::swiglu adds it.
file(GLOB sources CONFIGURE_DEPENDS base/*.c formats/*.c gemm/*.c ops/*.c infer/*.c train/*.c
     attend/*.c)
add_library(swiglu_infer STATIC ${sources} targets/amx_trial.c targets/dispatch.c
            targets/portable.c targets/tuning.c)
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
find_package(Threads REQUIRED)
target_link_libraries(swiglu_infer PRIVATE Threads::Threads)
if(NOT WIN32)
  target_link_libraries(swiglu_infer PRIVATE m)
endif()
target_compile_definitions(swiglu_infer PRIVATE _DEFAULT_SOURCE)

set(SWIGLU_TYPES "" CACHE STRING "The weight types to keep, such as Q4_K;Q6_K; empty for all")
if(SWIGLU_TYPES)
  string(TOUPPER "${SWIGLU_TYPES}" kept)
  string(REGEX MATCHALL "[A-Z0-9_]+" kept "${kept}")
  list(REMOVE_DUPLICATES kept)
  file(READ ${PROJECT_SOURCE_DIR}/src/formats/types.h facts)
  foreach(type IN LISTS kept)
    if(NOT facts MATCHES "\nFORMAT\\(${type},")
      message(FATAL_ERROR "SWIGLU_TYPES names ${type}, which is not in swiglu.h's swiglu_type")
    endif()
  endforeach()
  list(JOIN kept + kept)
  target_compile_definitions(swiglu_infer PRIVATE SWIGLU_TYPES=${kept})
  if(NOT kept MATCHES "IQ[123]")
    set_source_files_properties(formats/codebooks.c PROPERTIES HEADER_FILE_ONLY ON)
  endif()
endif()

# These come after a parent's flags, and so win over its -Ofast. The tiles need optimising to stay
# in registers, whatever the build type, and the encoders' searches need the full vectoriser.
target_compile_options(swiglu_infer PRIVATE -O2 -fno-fast-math -ffp-contract=off -fno-math-errno)
file(GLOB encoders ops/encode*.c)
set_source_files_properties(${encoders} PROPERTIES COMPILE_OPTIONS -O3)

# Only these files are built for more than the baseline CPU; the dispatcher picks among them.
function(swiglu_add_isa name)
  target_sources(swiglu_infer PRIVATE targets/${name}.c)
  set_source_files_properties(targets/${name}.c PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" SWIGLU_X86_64)
check_symbol_exists(__aarch64__ "" SWIGLU_AARCH64)
if(SWIGLU_X86_64)
  # On x86, GCC interleaves independent chains only when asked to. Unless told otherwise, it also
  # builds a constant with three instructions inside a loop, where a memory operand would do.
  set(avx2 -mavx2 -mfma -mf16c)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    list(APPEND avx2 -fschedule-insns -fsched-pressure -mtune-ctrl=^inter_unit_moves_to_vec)
  endif()
  set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
  set(bf16 -mavx512bf16)
  set(vbmi -mavx512vbmi)
  if(SWIGLU_EMULATE_AVX512)
    target_compile_definitions(swiglu_infer PRIVATE SWIGLU_EMULATE_AVX512)
    set(avx512 -mavx2 -mfma -mf16c -DSWIGLU_COMPACT -Wno-psabi
        -include ${PROJECT_SOURCE_DIR}/tests/targets/emulate_avx512.h)
    set(bf16 "")
    set(vbmi "")
  endif()
  swiglu_add_isa(amx)
  swiglu_add_isa(avx2 ${avx2})
  swiglu_add_isa(avx512 ${avx512})
  swiglu_add_isa(avx512_bf16 ${avx512} ${bf16})
  if(SWIGLU_EMULATE_VNNI)
    target_compile_definitions(swiglu_infer PRIVATE SWIGLU_EMULATE_VNNI)
    swiglu_add_isa(avx2_vnni ${avx2})
    swiglu_add_isa(avx512_vnni ${avx512})
    swiglu_add_isa(avx512_vbmi ${avx512} ${vbmi})
  else()
    swiglu_add_isa(avx2_vnni ${avx2} -mavxvnni)
    swiglu_add_isa(avx512_vnni ${avx512} -mavx512vnni)
    swiglu_add_isa(avx512_vbmi ${avx512} -mavx512vnni ${vbmi})
  endif()
elseif(SWIGLU_AARCH64)
  swiglu_add_isa(neon)
  swiglu_add_isa(neon_dot -march=armv8.2-a+dotprod)
  swiglu_add_isa(neon_i8mm -march=armv8.2-a+dotprod+i8mm)
endif()

if(SWIGLU_OPENMP)
  find_package(OpenMP REQUIRED COMPONENTS C)
  target_link_libraries(swiglu_infer PRIVATE OpenMP::OpenMP_C)
endif()

if(SWIGLU_BLAS)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(SWIGLU_OPENBLAS REQUIRED IMPORTED_TARGET GLOBAL openblas)
  target_compile_definitions(swiglu_infer PRIVATE SWIGLU_HAS_BLAS)
  target_include_directories(swiglu_infer SYSTEM PRIVATE ${SWIGLU_OPENBLAS_INCLUDE_DIRS})
  # The archive is named again, or a program that also links swiglu::infer may get OpenBLAS first.
  target_link_libraries(swiglu INTERFACE $<TARGET_FILE:swiglu::infer> PkgConfig::SWIGLU_OPENBLAS)
endif()

# The two-file form, which is built only on request or to be installed.
set(two_files ${PROJECT_BINARY_DIR}/two-files/swiglu.c ${PROJECT_BINARY_DIR}/two-files/swiglu.h)
file(GLOB_RECURSE pasted *.c *.h)
add_custom_command(OUTPUT ${two_files} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DTO=${PROJECT_BINARY_DIR}/two-files/swiglu.c
          -P ${CMAKE_CURRENT_SOURCE_DIR}/package/paste.cmake
  COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/include/swiglu.h
          ${PROJECT_BINARY_DIR}/two-files
  DEPENDS ${pasted} package/paste.cmake ${PROJECT_SOURCE_DIR}/include/swiglu.h)
add_custom_target(swiglu-two-files DEPENDS ${two_files})

if(SWIGLU_SHARED)
  include(package/shared.cmake)
endif()
include(install.cmake)

# The back end reads nothing from that folder, so any value will do.
set(SWIGLU_GGML_SOURCE "" CACHE PATH "If set, a subproject also builds the llama.cpp back end")
if(CMAKE_SYSTEM_NAME MATCHES "^(Linux|Windows)$" AND (PROJECT_IS_TOP_LEVEL OR SWIGLU_GGML_SOURCE))
  add_subdirectory(ggml)
endif()
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  include(python/wheel.cmake)
endif()
