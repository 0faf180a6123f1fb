add_executable(swiglu-generate
  positions.c forward.c keys.c load.c main.c options.c stops.c vocabulary.c)
target_link_libraries(swiglu-generate PRIVATE swiglu::infer swiglu_gguf m)
