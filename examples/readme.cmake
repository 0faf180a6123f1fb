# Builds each ```c block of the README as a program, readme-1, readme-2, ..., and runs it as a test.
set(readme ${PROJECT_SOURCE_DIR}/README.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${readme})
file(READ ${readme} rest)

# Cuts `rest` after the marker, and gives what came before it. C is full of semicolons, so none of
# this can use CMake's lists.
function(cut_at marker before)
  string(FIND "${rest}" "${marker}" at)
  if(at EQUAL -1)
    message(FATAL_ERROR "${readme} has a C block that does not end")
  endif()
  string(LENGTH "${marker}" length)
  math(EXPR end "${at} + ${length}")
  string(SUBSTRING "${rest}" 0 ${at} head)
  string(SUBSTRING "${rest}" ${end} -1 tail)
  set(${before} "${head}" PARENT_SCOPE)
  set(rest "${tail}" PARENT_SCOPE)
endfunction()

set(number 0)
while(rest MATCHES "\n```c\n")
  cut_at("\n```c\n" prose)
  cut_at("\n```" code)
  math(EXPR number "${number} + 1")
  set(program readme-${number})
  file(CONFIGURE OUTPUT ${program}.c CONTENT "@code@\n" @ONLY)
  swiglu_add_example(${program} swiglu ${CMAKE_CURRENT_BINARY_DIR}/${program}.c)
  set_target_properties(${program} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} EXPORT_COMPILE_COMMANDS OFF)
  add_test(NAME ${program} COMMAND ${program})
  set_tests_properties(${program} PROPERTIES LABELS examples)
endwhile()
