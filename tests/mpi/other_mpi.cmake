# Debian has Open MPI and MPICH side by side.
find_program(GPUWIRE_OTHER_MPICC mpicc.${other_mpi})
find_program(GPUWIRE_OTHER_MPIEXEC mpiexec.${other_mpi})

# gpuwire_add_other_mpi_program(NAME files...)
#
# Builds a C program into the current binary folder, with the MPI that this build does not use.
function(gpuwire_add_other_mpi_program name)
  set(program "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  set(include "${PROJECT_SOURCE_DIR}/include")
  list(TRANSFORM ARGN PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/" OUTPUT_VARIABLE files)
  set(sources ${files})
  list(FILTER sources INCLUDE REGEX "\\.c$")
  add_custom_command(OUTPUT "${program}" VERBATIM
    COMMAND "${GPUWIRE_OTHER_MPICC}" -O1 -Wall -Wextra -pthread "-I${include}" ${sources}
      "${GPUWIRE_LIBRARY_FILE}" "-Wl,-rpath,${GPUWIRE_LIBRARY_DIR}" -ldl -o "${program}"
    DEPENDS ${files} "${include}/gpuwire_mpi.h" "${include}/gpuwire.h")
  add_custom_target(build-${name} ALL DEPENDS "${program}")
  add_dependencies(build-${name} gpuwire_library)
endfunction()
