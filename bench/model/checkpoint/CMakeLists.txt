# From a path to a layer's matrices, for safetensors and GGUF. It knows nothing of the benchmark.
add_library(swiglu_checkpoint STATIC
  activation.c checkpoint.c ffn.c json.c layers.c namings.c parts.c safetensors.c)
target_include_directories(swiglu_checkpoint PUBLIC .)
target_compile_definitions(swiglu_checkpoint PRIVATE _GNU_SOURCE)
target_link_libraries(swiglu_checkpoint PUBLIC swiglu_gguf PkgConfig::CJSON)
