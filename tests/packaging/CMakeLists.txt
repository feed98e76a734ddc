if(NOT GPUWIRE_INSTALL OR IS_ABSOLUTE "${CMAKE_INSTALL_LIBDIR}" OR NOT MPI_C_COMPILER)
  message(STATUS "Packaging is not tested: that needs a movable install, and MPI's compiler wrappers")
  return()
endif()

# add_packaging_test(NAME SCRIPT args...)
function(add_packaging_test name script)
  add_test(NAME packaging.${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/${script}" ${ARGN})
  set_tests_properties(packaging.${name} PROPERTIES LABELS packaging TIMEOUT 600 SKIP_RETURN_CODE 77 ${heavy_test})
  gpuwire_set_mpi_environment(packaging.${name}
    "SOURCE_DIR=${PROJECT_SOURCE_DIR}" "BUILD_DIR=${PROJECT_BINARY_DIR}" "LIBDIR=${CMAKE_INSTALL_LIBDIR}"
    "CC=${CMAKE_C_COMPILER}" "CXX=${CMAKE_CXX_COMPILER}" "FC=${fortran_compiler}" "MPIEXEC=${MPIEXEC_EXECUTABLE}"
    "MPICC=${MPI_C_COMPILER}" "MPICXX=${MPI_CXX_COMPILER}" "MPIFC=${MPI_Fortran_COMPILER}")
endfunction()

set(languages C CXX)
set(fortran_compiler "")
if(GPUWIRE_HAVE_FORTRAN)
  list(APPEND languages Fortran)
  set(fortran_compiler "${CMAKE_Fortran_COMPILER}")
endif()

add_packaging_test(install install.sh)
foreach(language IN LISTS languages)
  add_packaging_test(find_package.${language} find-package.sh ${language})
  add_packaging_test(pkg_config.${language} pkg-config.sh ${language})
  add_packaging_test(fetch_content.${language} fetch-content.sh ${language})
endforeach()
add_packaging_test(offline_archive offline-archive.sh)

add_packaging_test(examples_with_${other_mpi} other-mpi.sh ${other_mpi} ${GPUWIRE_HAVE_FORTRAN})
