function(swiglu_add_example name library)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE swiglu::${library} m)
endfunction()

swiglu_add_example(example-forward swiglu forward.c)
swiglu_add_example(example-training-step swiglu training_step.c)
swiglu_add_example(example-inference infer inference.c)

swiglu_add_example(swiglu-train swiglu
  train/adamw.c train/main.c train/model.c train/options.c train/text.c)
target_compile_definitions(swiglu-train PRIVATE _DEFAULT_SOURCE)
# Without errno, the optimiser's square roots are vectorised.
target_compile_options(swiglu-train PRIVATE -fno-math-errno)

# A cross build would find the host's MPI.
if(NOT CMAKE_CROSSCOMPILING)
  find_package(MPI QUIET COMPONENTS C)
endif()
if(MPI_C_FOUND)
  swiglu_add_example(example-split-mpi infer split_mpi.c)
  target_link_libraries(example-split-mpi PRIVATE MPI::MPI_C)
else()
  message(STATUS "No MPI (libopenmpi-dev), so example-split-mpi is left out")
endif()

include(readme.cmake)
add_subdirectory(generate)
