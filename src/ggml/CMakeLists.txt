# The llama.cpp back end. It needs only ggml's headers: the program that loads it has the code.
set(ggml ${SWIGLU_GGML_SOURCE})
if(EXISTS ${ggml}/ggml/src)
  set(ggml ${ggml}/ggml)
endif()
if(NOT EXISTS ${ggml}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "SWIGLU_GGML_SOURCE is ${ggml}, which has no src/ggml-backend-impl.h. "
                      "Name the ggml folder of llama.cpp's source.")
endif()

# The module remembers which ggml it was built for, and is configured again when that changes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml}/CMakeLists.txt)
file(STRINGS ${ggml}/CMakeLists.txt parts REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" parts "${parts}")
list(JOIN parts . ggml_version)
if(ggml_version VERSION_LESS 1.0.0)
  message(FATAL_ERROR "The back end needs ggml 1.0.0 or later, but ${ggml} is older. "
                      "Update llama.cpp.")
endif()

# A tree without git has no commit, even where it is unpacked inside another repository.
execute_process(COMMAND git ls-files --error-unmatch CMakeLists.txt WORKING_DIRECTORY ${ggml}
                RESULT_VARIABLE untracked OUTPUT_QUIET ERROR_QUIET)
set(ggml_commit unknown)
if(NOT untracked)
  execute_process(COMMAND git rev-parse HEAD --absolute-git-dir WORKING_DIRECTORY ${ggml}
                  OUTPUT_VARIABLE answers OUTPUT_STRIP_TRAILING_WHITESPACE)
  string(REPLACE "\n" ";" answers "${answers}")
  list(POP_FRONT answers ggml_commit git_folder)
  if(EXISTS ${git_folder}/logs/HEAD)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${git_folder}/logs/HEAD)
  endif()
endif()

add_library(ggml-swiglu MODULE
  claims.c device.c fusion.c graph.c load.c messages.c pages.c products.c weights.c workers.c)
set_target_properties(ggml-swiglu PROPERTIES
  C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(ggml-swiglu SYSTEM PRIVATE ${ggml}/include ${ggml}/src)
target_compile_definitions(ggml-swiglu PRIVATE _GNU_SOURCE)
set_source_files_properties(load.c PROPERTIES COMPILE_DEFINITIONS
  "BUILT_FOR_VERSION=\"${ggml_version}\";BUILT_FOR_COMMIT=\"${ggml_commit}\"")
target_link_libraries(ggml-swiglu PRIVATE swiglu::infer Threads::Threads ${CMAKE_DL_LIBS})

# `defs` shows that every call of ggml goes through imports.h. `nodelete` is because ggml may keep a
# pointer into workers.c.
target_link_options(ggml-swiglu PRIVATE LINKER:-z,defs,-z,nodelete,--exclude-libs,ALL)

if(SWIGLU_INSTALL)
  install(TARGETS ggml-swiglu LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
