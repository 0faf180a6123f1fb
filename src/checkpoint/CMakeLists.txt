# The file readers of our programs. They are no part of libswiglu, and use only its public header.
add_subdirectory(gguf)

# The examples read only GGUF, so they need no JSON library.
if(NOT SWIGLU_BENCH AND NOT SWIGLU_FUZZ)
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(JSON_C REQUIRED IMPORTED_TARGET GLOBAL json-c>=0.14)

# From a path to a layer's matrices, for safetensors and GGUF.
add_library(swiglu_checkpoint STATIC
  checkpoint.c ffn.c json.c layers.c matrices.c namings.c neighbours.c parts.c safetensors.c
  shapes.c text.c warnings.c
  recipe/activations.c recipe/architectures.c recipe/config.c recipe/model_types.c recipe/recipe.c
  recipe/sections.c)
target_include_directories(swiglu_checkpoint PUBLIC .)
target_compile_definitions(swiglu_checkpoint PRIVATE _GNU_SOURCE)
target_link_libraries(swiglu_checkpoint PUBLIC swiglu_gguf PkgConfig::JSON_C m)
