# Optional adapters for peers that are already installed. Each is a module that the program loads
# by its path, because the peers' symbols clash.
set(SWIGLU_MKL_PREFIX "" CACHE PATH "Where MKL is installed, to time it in swiglu-bench")
set(SWIGLU_GGML_PREFIX "" CACHE PATH "Where a shared ggml is installed, likewise")
set(SWIGLU_IK_PREFIX "" CACHE PATH "Where ik_llama.cpp's shared ggml is installed, likewise")

set(peer_modules "")

function(add_peer name)
  cmake_parse_arguments(PARSE_ARGV 1 peer "" "PREFIX;HEADER" "SOURCES;LIBRARIES")
  if(NOT peer_PREFIX)
    return()
  endif()
  set(search PATHS ${peer_PREFIX} NO_DEFAULT_PATH NO_CACHE REQUIRED)
  add_library(bench_${name} MODULE ${peer_SOURCES})
  # CMake's own run path would warn of a peer's copy of libgomp, but ours is loaded by then.
  set_target_properties(bench_${name} PROPERTIES C_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON)
  find_path(headers ${peer_HEADER} PATH_SUFFIXES include include/mkl ${search})
  target_include_directories(bench_${name} SYSTEM PRIVATE ${headers})
  # MKL's layers find each other at run time, so the linker must keep them all.
  target_link_options(bench_${name} PRIVATE LINKER:--no-as-needed)
  foreach(library IN LISTS peer_LIBRARIES)
    find_library(path_${library} ${library} PATH_SUFFIXES lib lib64 lib/intel64 ${search})
    target_link_libraries(bench_${name} PRIVATE ${path_${library}})
    cmake_path(GET path_${library} PARENT_PATH directory)
    target_link_options(bench_${name} PRIVATE LINKER:-rpath,${directory})
  endforeach()
  target_link_libraries(bench_${name} PRIVATE bench_core)
  add_dependencies(swiglu-bench bench_${name})
  set(peer_modules "${peer_modules}\"$<TARGET_FILE:bench_${name}>\"," PARENT_SCOPE)
endfunction()

# MKL's GNU layer shares the OpenMP threads of everyone else, so no second pool competes.
if(SWIGLU_OPENMP)
  set(mkl_threading mkl_gnu_thread)
else()
  set(mkl_threading mkl_sequential)
endif()
add_peer(mkl PREFIX "${SWIGLU_MKL_PREFIX}" HEADER mkl.h SOURCES contenders/mkl.c
         LIBRARIES mkl_intel_lp64 ${mkl_threading} mkl_core)
add_peer(ggml PREFIX "${SWIGLU_GGML_PREFIX}" HEADER ggml-cpu.h
         SOURCES contenders/ggml.c contenders/graph_attention.c contenders/graph_layer.c
         LIBRARIES ggml-cpu ggml-base)
if(TARGET bench_ggml)
  add_executable(swiglu-race module/layers.c module/main.c)
  find_library(path_ggml_registry ggml PATHS ${SWIGLU_GGML_PREFIX} PATH_SUFFIXES lib lib64
               NO_DEFAULT_PATH NO_CACHE REQUIRED)
  target_include_directories(swiglu-race SYSTEM PRIVATE ${SWIGLU_GGML_PREFIX}/include)
  target_link_libraries(swiglu-race PRIVATE ${path_ggml_registry}
                        $<TARGET_PROPERTY:bench_ggml,LINK_LIBRARIES>)
endif()
add_peer(ik PREFIX "${SWIGLU_IK_PREFIX}" HEADER ggml.h
         SOURCES contenders/ik.c contenders/graph_attention.c contenders/graph_layer.c
         LIBRARIES ggml)
if(TARGET bench_ik)
  target_compile_definitions(bench_ik PRIVATE BENCH_IK)
endif()

set_source_files_properties(contenders/contenders.c PROPERTIES
  COMPILE_DEFINITIONS "BENCH_PEER_MODULES=${peer_modules}")
