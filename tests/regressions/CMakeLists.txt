# Faults that show only under MPI, with certain compiler flags, or in a certain runtime. The rest are in ../suite.

function(add_regression_program name)
  add_executable(regression_${name} ${ARGN})
  gpuwire_warnings(regression_${name})
  set_target_properties(regression_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  target_link_libraries(regression_${name} PRIVATE gpuwire::gpuwire)
  if(ARGN MATCHES "\\.f90")
    target_link_libraries(regression_${name} PRIVATE regression_fortran_support)
  else()
    target_link_libraries(regression_${name} PRIVATE MPI::MPI_C m)
    target_compile_definitions(regression_${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  endif()
endfunction()

# add_regression_test(NAME RANKS PROGRAM args...)
function(add_regression_test name ranks)
  gpuwire_add_mpi_test(NAME regression.${name} RANKS ${ranks} TIMEOUT 60 COMMAND ${ARGN})
  set_tests_properties(regression.${name} PROPERTIES LABELS regression FAIL_REGULAR_EXPRESSION FAILED)
endfunction()

add_regression_program(floating_point floating_point.c)
foreach(environment default upward downward toward_zero traps)
  add_regression_test(floating_point.${environment} 2 regression_floating_point ${environment})
endforeach()

if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  # Linking with it is what turns flush-to-zero on, for the whole process. Clang 19 deprecates -Ofast for this pair.
  set(fast_math "$<IF:$<C_COMPILER_ID:GNU>,-Ofast,-O3;-ffast-math>")
  add_regression_program(fast_math floating_point.c)
  target_compile_options(regression_fast_math PRIVATE "${fast_math}")
  target_link_options(regression_fast_math PRIVATE "${fast_math}")
  add_regression_test(floating_point.fast_math 2 regression_fast_math fast_math)
endif()

add_regression_program(thread_local thread_local.c)
add_regression_test(thread_local 2 regression_thread_local)

add_regression_program(forked_child forked_child.cpp)
add_regression_test(forked_child.exits 2 regression_forked_child exits)
add_regression_test(forked_child.calls 2 regression_forked_child calls)

add_regression_program(sub_communicator sub_communicator.c)
add_regression_test(sub_communicator 4 regression_sub_communicator)

add_regression_program(pending_send pending_send.c)
# Without UCX's single-copy transfers, in which the receiver needs nothing of the sender.
set(needs_sender ${GPUWIRE_TCP_ENVIRONMENT} UCX_TLS=self,posix)
foreach(transport host mpi)
  add_regression_test(pending_send.${transport} 2 regression_pending_send)
  gpuwire_set_mpi_environment(regression.pending_send.${transport} ${needs_sender} GPUWIRE_TRANSPORT=${transport})
endforeach()

# MPI libraries differ in which calls make progress.
if(GPUWIRE_OTHER_MPICC AND GPUWIRE_OTHER_MPIEXEC)
  gpuwire_add_other_mpi_program(regression_pending_send_other pending_send.c expect.h)
  add_test(NAME regression.pending_send.other_mpi COMMAND "${GPUWIRE_OTHER_MPIEXEC}" ${MPIEXEC_NUMPROC_FLAG} 2
    "${CMAKE_CURRENT_BINARY_DIR}/regression_pending_send_other")
  set_tests_properties(regression.pending_send.other_mpi PROPERTIES LABELS regression TIMEOUT 60)
  gpuwire_set_mpi_environment(regression.pending_send.other_mpi ${needs_sender})
endif()

add_regression_program(exit_handler exit_handler.c)
add_regression_test(exit_handler 1 regression_exit_handler)
add_regression_program(static_destructor static_destructor.cpp)
add_regression_test(static_destructor 1 regression_static_destructor)

if(NOT GPUWIRE_HAVE_FORTRAN)
  return()
endif()

add_library(regression_fortran_support STATIC ../fortran/posix.f90 ../fortran/testing.f90)
target_link_libraries(regression_fortran_support PUBLIC gpuwire::fortran)
gpuwire_warnings(regression_fortran_support)
set_target_properties(regression_fortran_support PROPERTIES Fortran_MODULE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_include_directories(regression_fortran_support INTERFACE "${CMAKE_CURRENT_BINARY_DIR}")

add_regression_program(first_death first_death.f90)
# A watchdog that only polls is right when it happens to look between two deaths, so the moment varies.
foreach(delay_ms 370 440)
  add_regression_test(first_death.${delay_ms} 4
    "${CMAKE_CURRENT_SOURCE_DIR}/clean-up-after.sh" $<TARGET_FILE:regression_first_death> ${delay_ms})
endforeach()

if(CMAKE_Fortran_COMPILER_ID STREQUAL GNU)
  add_regression_program(threadprivate threadprivate.f90)
  target_compile_options(regression_threadprivate PRIVATE -fopenmp)
  target_link_options(regression_threadprivate PRIVATE -fopenmp)
  add_regression_test(threadprivate 2 regression_threadprivate)
endif()
