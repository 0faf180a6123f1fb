# The archive's objects as a shared library, which exports only the header's functions.
add_library(swiglu_shared SHARED $<TARGET_OBJECTS:swiglu_infer>)
add_library(swiglu::shared ALIAS swiglu_shared)
add_dependencies(swiglu_shared swiglu_infer)
target_include_directories(swiglu_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
get_target_property(dependencies swiglu_infer LINK_LIBRARIES)
target_link_libraries(swiglu_shared PRIVATE ${dependencies})
if(SWIGLU_BLAS)
  target_link_libraries(swiglu_shared PRIVATE PkgConfig::SWIGLU_OPENBLAS)
endif()

# Structs may grow in any release, so a program loads only the release that it was built for.
set_target_properties(swiglu_shared PROPERTIES
  OUTPUT_NAME swiglu EXPORT_NAME shared LINKER_LANGUAGE C SOVERSION ${PROJECT_VERSION}
  ARCHIVE_OUTPUT_NAME swiglu-shared LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(header ${PROJECT_SOURCE_DIR}/include/swiglu.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(STRINGS ${header} declarations REGEX "^[a-z].*swiglu_[a-z0-9_]+\\(")
string(REGEX MATCHALL "swiglu_[a-z0-9_]+\\(" functions "${declarations}")
string(REPLACE "(" "" functions "${functions}")

set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports)
if(WIN32)
  string(APPEND exports .def)
  list(JOIN functions "\n" text)
  set(text "EXPORTS\n${text}")
  target_sources(swiglu_shared PRIVATE ${exports})
elseif(APPLE)
  list(JOIN functions "\n_" text)
  set(text "_${text}")
  target_link_options(swiglu_shared PRIVATE LINKER:-exported_symbols_list,${exports})
else()
  set(text "{ global: ${functions}; local: *; };")
  target_link_options(swiglu_shared PRIVATE LINKER:--version-script=${exports})
endif()
file(CONFIGURE OUTPUT ${exports} CONTENT "${text}\n")
set_target_properties(swiglu_shared PROPERTIES LINK_DEPENDS ${exports})
