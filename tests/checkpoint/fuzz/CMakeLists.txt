# libFuzzer targets for the readers: -DSWIGLU_FUZZ=ON with Clang, then the target `fuzzers`.
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_custom_target(fuzzers)
foreach(format gguf safetensors)
  set(fuzzer swiglu-fuzz-${format})
  add_executable(${fuzzer} ${format}.c explore.c)

  # The readers are compiled again, so that the other programs stay free of instrumentation.
  foreach(library swiglu_gguf swiglu_checkpoint)
    get_target_property(folder ${library} SOURCE_DIR)
    get_target_property(sources ${library} SOURCES)
    list(TRANSFORM sources PREPEND ${folder}/)
    target_sources(${fuzzer} PRIVATE ${sources})
    target_include_directories(${fuzzer} PRIVATE ${folder})
  endforeach()

  target_compile_definitions(${fuzzer} PRIVATE _GNU_SOURCE)
  target_compile_options(${fuzzer} PRIVATE -g ${sanitizers})
  target_link_options(${fuzzer} PRIVATE ${sanitizers})
  target_link_libraries(${fuzzer} PRIVATE swiglu::infer PkgConfig::JSON_C m)
  add_dependencies(fuzzers ${fuzzer})
endforeach()
