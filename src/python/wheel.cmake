# What the Python package holds beside its own code.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  message(FATAL_ERROR "swiglu's Python package is for Linux. Elsewhere, build with CMake.")
endif()

# A second OpenMP would spin against PyTorch's. So the library names none, and uses the one that
# PyTorch has loaded. Every runtime has GCC's entry points, but not every one has Clang's.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  set_target_properties(swiglu_shared PROPERTIES LINK_LIBRARIES "Threads::Threads;m")
endif()

set_property(TARGET swiglu_shared PROPERTY SOVERSION) # A wheel cannot hold links.
install(TARGETS swiglu_shared ggml-swiglu LIBRARY DESTINATION swiglu)
install(FILES ${PROJECT_SOURCE_DIR}/include/swiglu.h DESTINATION swiglu)
