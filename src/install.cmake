# Installs the header, the archive, two pkg-config files and a CMake package. None of them holds
# the prefix, so it can be moved.
option(SWIGLU_INSTALL "Add swiglu's install rules" ${PROJECT_IS_TOP_LEVEL})
if(NOT SWIGLU_INSTALL)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/swiglu)
set(staging ${CMAKE_CURRENT_BINARY_DIR}/package)

install(FILES ${PROJECT_SOURCE_DIR}/include/swiglu.h TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/swiglu)
install(TARGETS swiglu swiglu_infer EXPORT swiglu INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
add_custom_target(swiglu_installed_sources ALL)
add_dependencies(swiglu_installed_sources swiglu-two-files)
install(FILES ${two_files} DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/swiglu)
if(SWIGLU_SHARED)
  install(TARGETS swiglu_shared EXPORT swiglu INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endif()
install(EXPORT swiglu NAMESPACE swiglu:: FILE swiglu-targets.cmake DESTINATION ${package_dir})

# The runtime is named, as -fopenmp would give that of whichever compiler links the program. GCC's
# lies where every compiler looks.
set(openmp_libraries "")
if(SWIGLU_OPENMP)
  foreach(name IN LISTS OpenMP_C_LIB_NAMES)
    if(name MATCHES "omp" AND NOT name STREQUAL "gomp")
      get_filename_component(folder "${OpenMP_${name}_LIBRARY}" DIRECTORY)
      list(APPEND openmp_libraries "-L${folder}")
    endif()
    if(name MATCHES "omp")
      string(REGEX REPLACE "^lib" "" name ${name})
      list(APPEND openmp_libraries -l${name})
    endif()
  endforeach()
endif()

configure_file(package/swiglu-config.cmake.in ${staging}/swiglu-config.cmake @ONLY)
write_basic_package_version_file(${staging}/swiglu-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES ${staging}/swiglu-config.cmake ${staging}/swiglu-config-version.cmake
  DESTINATION ${package_dir})

file(RELATIVE_PATH include_from_libdir
  ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN openmp_libraries " " openmp_flags)
set(blas_package "")
if(SWIGLU_BLAS)
  set(blas_package openblas)
endif()
# A linker prefers a shared library of the same name, so pkg-config gives the archive's second name.
set(archive_name swiglu)
if(NOT WIN32 AND NOT CMAKE_HOST_WIN32)
  set(archive_name swiglu-static)
  file(CREATE_LINK libswiglu.a ${PROJECT_BINARY_DIR}/libswiglu-static.a SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/libswiglu-static.a TYPE LIB)
endif()
foreach(name swiglu swiglu-infer)
  configure_file(package/${name}.pc.in ${staging}/${name}.pc @ONLY)
  install(FILES ${staging}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/\\.git/" "/build[^/]*/")
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
