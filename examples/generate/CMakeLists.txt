add_executable(swiglu-generate forward.c load.c main.c options.c vocabulary.c)
target_link_libraries(swiglu-generate PRIVATE swiglu::infer swiglu_gguf m)
