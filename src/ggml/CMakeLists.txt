# The llama.cpp back end. It needs nothing of ggml: the program that loads it has the code.
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
file(GLOB sources CONFIGURE_DEPENDS *.c steps/*.c)
list(FILTER sources EXCLUDE REGEX "/system_[a-z]+\\.c$")
add_library(ggml-swiglu MODULE ${sources} system_${system}.c)
set_target_properties(ggml-swiglu PROPERTIES
  PREFIX lib C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(ggml-swiglu PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(ggml-swiglu PRIVATE _GNU_SOURCE)
target_compile_options(ggml-swiglu PRIVATE -fno-fast-math)

# The module runs on ggml's threads, and must not bring an OpenMP that would displace the program's.
# So the library's files that use OpenMP are built again without it, and linked first.
add_library(swiglu_without_openmp OBJECT EXCLUDE_FROM_ALL ../base/pool.c ../base/threads.c)
set_target_properties(swiglu_without_openmp PROPERTIES
  C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
target_include_directories(swiglu_without_openmp PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(swiglu_without_openmp PRIVATE _DEFAULT_SOURCE)
target_link_libraries(ggml-swiglu PRIVATE
  swiglu_without_openmp $<TARGET_FILE:swiglu::infer> Threads::Threads)
add_dependencies(ggml-swiglu swiglu_infer)

if(WIN32)
  if(MINGW) # so that it needs none of the compiler's DLLs
    target_link_options(ggml-swiglu PRIVATE -static)
  endif()
else()
  # `nodelete` is because ggml keeps pointers into the module, even after ggml_backend_unload.
  target_link_libraries(ggml-swiglu PRIVATE m ${CMAKE_DL_LIBS})
  target_link_options(ggml-swiglu PRIVATE LINKER:-z,nodelete,--exclude-libs,ALL)
endif()

if(SWIGLU_INSTALL)
  install(TARGETS ggml-swiglu LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
