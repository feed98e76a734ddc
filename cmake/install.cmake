# Every installed file finds the others by relative paths, so that the tree can be moved.

include(CMakePackageConfigHelpers)

file(RELATIVE_PATH libdir_to_includedir "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
set(package_dir "${PROJECT_BINARY_DIR}/package")
configure_file(cmake/gpuwire-config.cmake.in "${package_dir}/gpuwire-config.cmake" @ONLY)
configure_file(cmake/gpuwire.pc.in "${package_dir}/gpuwire.pc" @ONLY)
write_basic_package_version_file("${package_dir}/gpuwire-config-version.cmake" COMPATIBILITY SameMajorVersion)

install(PROGRAMS "${GPUWIRE_LIBRARY_FILE}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(FILES "${GPUWIRE_LIBRARY_DIR}/${GPUWIRE_SONAME}" "${GPUWIRE_LIBRARY_DIR}/libgpuwire.so"
  DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(DIRECTORY include/ DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES
  "${package_dir}/gpuwire-config.cmake"
  "${package_dir}/gpuwire-config-version.cmake"
  cmake/gpuwire-fortran.cmake
  DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/gpuwire")
install(FILES "${package_dir}/gpuwire.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES LICENSE-APACHE LICENSE-MIT DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/gpuwire")
