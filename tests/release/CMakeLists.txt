# Programs written for an earlier release keep working, with and without a recompile.
function(pin_release version commit)
  add_test(NAME release.${version} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run-examples.sh"
    "${PROJECT_SOURCE_DIR}" ${commit} "${GPUWIRE_LIBRARY_FILE}" ${toolchain})
  set_tests_properties(release.${version} PROPERTIES LABELS release TIMEOUT 600 SKIP_RETURN_CODE 77 ${heavy_test})
  gpuwire_set_mpi_environment(release.${version})
endfunction()

set(toolchain -DGPUWIRE_FORTRAN=${GPUWIRE_HAVE_FORTRAN})
foreach(variable MPIEXEC_EXECUTABLE
    CMAKE_C_COMPILER CMAKE_CXX_COMPILER CMAKE_Fortran_COMPILER MPI_C_COMPILER MPI_CXX_COMPILER MPI_Fortran_COMPILER)
  if(${variable})
    list(APPEND toolchain "-D${variable}=${${variable}}")
  endif()
endforeach()

pin_release(1.0 5a8f9e71a4a8bb74606daaa082370dfb5b55a923)
