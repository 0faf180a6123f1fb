add_library(test_model_support STATIC fixture.c program.c)
target_link_libraries(test_model_support PUBLIC test_support)

# The programs are started as the tests themselves are: under the emulator, in a cross build.
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
function(test_runs test macro program)
  add_dependencies(test_${test} ${program})
  target_compile_definitions(test_${test} PRIVATE
    ${macro}="${emulator} '$<TARGET_FILE:${program}>' ")
endfunction()

if(TARGET swiglu-bench)
  swiglu_add_test(readers NO_BLAS LIBRARIES test_model_support swiglu_checkpoint)
  foreach(test model_layers model_changes model_scales model_files model_report)
    swiglu_add_test(${test} NO_BLAS SOURCES layer.c LIBRARIES test_model_support PkgConfig::CJSON)
    test_runs(${test} BENCH swiglu-bench)
  endforeach()

  add_executable(run_experts compare/run_experts.c)
  target_link_libraries(run_experts PRIVATE swiglu_checkpoint)
  set_target_properties(run_experts PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

if(TARGET swiglu-generate)
  swiglu_add_test(generate NO_BLAS LIBRARIES test_model_support)
  test_runs(generate GENERATE swiglu-generate)
endif()

set(SWIGLU_STORIES_DIR "" CACHE PATH "The stories260K model and its recorded outputs, for tests")
if(SWIGLU_STORIES_DIR AND TARGET swiglu-bench AND TARGET swiglu-generate)
  swiglu_add_test(stories PER_ISA NO_BLAS LIBRARIES test_model_support)
  test_runs(stories BENCH swiglu-bench)
  test_runs(stories GENERATE swiglu-generate)
  target_compile_definitions(test_stories PRIVATE STORIES="${SWIGLU_STORIES_DIR}/")
endif()
