# The GGUF reader and what any reader needs. No JSON library and no BLAS: swiglu-generate links it too.
add_library(swiglu_gguf STATIC file.c gguf.c refusal.c tensor.c)
target_include_directories(swiglu_gguf PUBLIC .)
target_compile_definitions(swiglu_gguf PUBLIC _DEFAULT_SOURCE)
target_link_libraries(swiglu_gguf PUBLIC swiglu::infer)
