# A project of its own, which `run` builds: ggml without llama.cpp, and the test on it.
cmake_minimum_required(VERSION 3.21)
project(swiglu_ggml_test C CXX)

set(BUILD_SHARED_LIBS ON)
foreach(option NATIVE LLAMAFILE CPU_REPACK SSE42 AVX AVX2 BMI2 FMA F16C CCACHE ALL_WARNINGS)
  set(GGML_${option} OFF CACHE BOOL "")
endforeach()
add_subdirectory(${SWIGLU_GGML_SOURCE} ggml EXCLUDE_FROM_ALL)

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Werror)
find_package(Threads REQUIRED)
add_executable(test_backend test_backend.c model.c)
target_link_libraries(test_backend PRIVATE ggml m Threads::Threads)

add_library(longer_table MODULE longer_table.c)
target_include_directories(longer_table SYSTEM PRIVATE
  ${SWIGLU_GGML_SOURCE}/include ${SWIGLU_GGML_SOURCE}/src)
