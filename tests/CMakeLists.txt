find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

set(other_mpi mpich)
if(MPI_C_LIBRARIES MATCHES "mpich")
  set(other_mpi openmpi)
endif()

# Such tests start first. An odd --parallel then leaves one place beside them for the others, which mostly sleep.
set(heavy_test PROCESSORS 2 COST 10)

add_subdirectory(standin)
add_subdirectory(suite)
add_subdirectory(mpi)
add_subdirectory(abi)
add_subdirectory(cxx)
add_subdirectory(tools)
add_subdirectory(docs)
add_subdirectory(packaging)
add_subdirectory(release)
add_subdirectory(regressions)
if(GPUWIRE_HAVE_FORTRAN)
  add_subdirectory(fortran)
endif()
