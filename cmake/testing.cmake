if(top_level OR GPUWIRE_BUILD_TESTS)
  enable_testing()
endif()

file(STRINGS "${PROJECT_SOURCE_DIR}/scripts/local-mpi.env" GPUWIRE_MPI_ENVIRONMENT REGEX "^[A-Z]")

# gpuwire_set_mpi_environment(<test> [a=b ...]), for any test that launches an MPI job.
function(gpuwire_set_mpi_environment test)
  # Launches of Open MPI that start together race to make the folder that they share, and the loser fails.
  set(session_folder "${CMAKE_CURRENT_BINARY_DIR}/mpi-sessions/${test}")
  file(MAKE_DIRECTORY "${session_folder}")
  set_property(TEST ${test} PROPERTY ENVIRONMENT ${GPUWIRE_MPI_ENVIRONMENT}
    "OMPI_MCA_orte_tmpdir_base=${session_folder}" ${ARGN})
endfunction()

# gpuwire_add_mpi_test(NAME n RANKS k [GPU] [TIMEOUT s] [ENVIRONMENT a=b ...] COMMAND <target> args...)
#
# Runs a program under mpiexec. Exit status 77 is a skip. GPU tests get the label "gpu", and run one at a time.
function(gpuwire_add_mpi_test)
  cmake_parse_arguments(PARSE_ARGV 0 test "GPU" "NAME;RANKS;TIMEOUT" "ENVIRONMENT;COMMAND")
  if(test_UNPARSED_ARGUMENTS OR NOT test_NAME OR NOT test_RANKS OR NOT test_COMMAND)
    message(FATAL_ERROR "gpuwire_add_mpi_test needs NAME, RANKS and COMMAND, but got: ${ARGV}")
  endif()
  if(NOT test_TIMEOUT)
    set(test_TIMEOUT 120)
  endif()
  list(POP_FRONT test_COMMAND program)
  if(TARGET ${program})
    set(program "$<TARGET_FILE:${program}>")
  endif()

  add_test(NAME ${test_NAME} COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} ${test_RANKS}
    ${MPIEXEC_PREFLAGS} "${program}" ${MPIEXEC_POSTFLAGS} ${test_COMMAND})
  set_tests_properties(${test_NAME} PROPERTIES TIMEOUT ${test_TIMEOUT} SKIP_RETURN_CODE 77)
  gpuwire_set_mpi_environment(${test_NAME} ${test_ENVIRONMENT})
  if(test_GPU)
    set_tests_properties(${test_NAME} PROPERTIES LABELS gpu RESOURCE_LOCK gpu)
  endif()
endfunction()
