# expect(NAME STATUS PATTERN PROGRAM [ARGUMENT...]): the exit status, and a match in the output.
function(expect name status pattern program)
  add_test(NAME example.${name}
    COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/expect.sh ${status} ${pattern}
            ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(example.${name} PROPERTIES
    LABELS examples ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

# silu(1) * 2, and silu(2) + 3 silu(-1).
expect(forward 0 "token 0: 1.4621 0.9548" example-forward)
expect(training-step 0 "step 500: loss 0.0[0-4]" example-training-step)
expect(inference 0 "the same bits" example-inference)

set(text ${PROJECT_SOURCE_DIR}/LICENSE)
set(brief ${text} --tokens 16 --steps 20 --blocks 2)
expect(train.equal-sizes 0 "parameters +175392 +175392 +175392" swiglu-train ${brief})
expect(train.alarm 0 "glu: alarm at step" swiglu-train ${brief} --activation glu --learning-rate 30)
expect(train.blow-up 1 "stopped at step .* not finite" swiglu-train ${brief} --learning-rate 1e30)
expect(train.no-file 1 "cannot open missing.txt" swiglu-train missing.txt)
expect(train.folder 1 "cannot read \\.:" swiglu-train .)
expect(train.empty-file 1 "has 0 bytes" swiglu-train /dev/null)
expect(train.bad-number 1 "steps needs a whole number .* '2.5'" swiglu-train ${text} --steps 2.5)
expect(train.bad-name 1 "'tanh' is none of" swiglu-train ${text} --activation gelu,tanh)
expect(train.bad-list 1 "3 blocks.* 2" swiglu-train ${brief} --activation gelu,glu,relu)
expect(train.bad-csv 1 "cannot write missing/curves.csv" swiglu-train ${brief} --csv missing/curves.csv)

add_test(NAME example.train.curves
  COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/curves.sh
          ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:swiglu-train>)
set_tests_properties(example.train.curves PROPERTIES
  LABELS examples ENVIRONMENT OMP_WAIT_POLICY=passive)

if(TARGET example-split-mpi)
  # Open MPI's settings: as root, on fewer cores than ranks, and within this machine. It keeps some
  # memory until exit, which LeakSanitizer would report.
  set(mpi_environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
    OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_plm=isolated ASAN_OPTIONS=detect_leaks=0)
  foreach(ranks 2 3)
    add_test(NAME example.split-mpi.${ranks}
      COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/expect.sh 0 "rank 1 of ${ranks}"
              ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks}
              $<TARGET_FILE:example-split-mpi>)
    set_tests_properties(example.split-mpi.${ranks} PROPERTIES
      LABELS examples ENVIRONMENT "${mpi_environment}")
  endforeach()
endif()

if(TARGET swiglu-generate)
  swiglu_add_test(generate NO_BLAS)
  test_runs(generate GENERATE swiglu-generate)
endif()

set(SWIGLU_STORIES_DIR "" CACHE PATH "The stories260K model and its recorded outputs, for tests")
if(SWIGLU_STORIES_DIR AND TARGET swiglu-bench AND TARGET swiglu-generate)
  swiglu_add_test(stories PER_ISA NO_BLAS)
  test_runs(stories BENCH swiglu-bench)
  test_runs(stories GENERATE swiglu-generate)
  target_compile_definitions(test_stories PRIVATE STORIES="${SWIGLU_STORIES_DIR}/")
endif()
