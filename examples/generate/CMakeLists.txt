if(NOT TARGET swiglu_gguf)
  add_subdirectory(${PROJECT_SOURCE_DIR}/bench/model/gguf gguf)
endif()

add_executable(swiglu-generate forward.c load.c main.c options.c vocabulary.c)
target_link_libraries(swiglu-generate PRIVATE swiglu::infer swiglu_gguf m)
