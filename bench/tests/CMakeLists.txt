# Quick checks of the command line and the report. Nothing here depends on how fast anything runs.
foreach(case IN ITEMS usage refusals suites selection answers)
  add_test(NAME bench.${case}
           COMMAND ${CMAKE_COMMAND} -DCASE=${case} -DHAS_BLAS=${SWIGLU_BLAS}
                   "-DBENCH=${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:swiglu-bench>"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/command_line.cmake)
  set_tests_properties(bench.${case} PROPERTIES LABELS bench ENVIRONMENT OMP_WAIT_POLICY=passive)
endforeach()
