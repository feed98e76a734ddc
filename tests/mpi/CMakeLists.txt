# gpuwire on the caller's MPI; see README.md.

# The tests of other folders use these two variables, and other_mpi.cmake, as well.
file(STRINGS tcp.env GPUWIRE_TCP_ENVIRONMENT REGEX "^[A-Z]")
set(GPUWIRE_TCP_ENVIRONMENT ${GPUWIRE_TCP_ENVIRONMENT} PARENT_SCOPE)
set(GPUWIRE_OWN_HOST "${CMAKE_CURRENT_SOURCE_DIR}/own-host.sh" PARENT_SCOPE)
include(other_mpi.cmake)

set(sources callbacks.c endless.c fallback.c gpu.c job.c lifetimes.c main.c reductions.c ring.c spy.c threads.c
  cases.h gpu.h job.h ring.h spy.h)
list(TRANSFORM sources PREPEND cases/)

add_executable(mpi-cases ${sources})
target_link_libraries(mpi-cases PRIVATE gpuwire::gpuwire MPI::MPI_C Threads::Threads ${CMAKE_DL_LIBS})
gpuwire_warnings(mpi-cases)
set_target_properties(mpi-cases PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(mpi-cases standin-nccl)

set(mpis built)
set(built_launcher "${MPIEXEC_EXECUTABLE}")
set(built_flags ${MPIEXEC_PREFLAGS})
set(built_program "$<TARGET_FILE:mpi-cases>")

if(GPUWIRE_OTHER_MPICC AND GPUWIRE_OTHER_MPIEXEC)
  gpuwire_add_other_mpi_program(mpi-cases-other ${sources})
  list(APPEND mpis other)
  set(other_launcher "${GPUWIRE_OTHER_MPIEXEC}")
  set(other_program "${CMAKE_CURRENT_BINARY_DIR}/mpi-cases-other")
endif()

set(standins "${PROJECT_BINARY_DIR}/lib/standin")
string(JOIN ":" library_path "${standins}" $ENV{LD_LIBRARY_PATH})

# add_cases(NAME MPI RANKS LEVEL SETUP CASE... [THROUGH script args...] [ENVIRONMENT a=b ...])
function(add_cases name mpi ranks level setup)
  cmake_parse_arguments(PARSE_ARGV 5 test "" "" "THROUGH;ENVIRONMENT")
  add_test(NAME mpi.${mpi}.${name} COMMAND ${test_THROUGH} "${${mpi}_launcher}" ${MPIEXEC_NUMPROC_FLAG} ${ranks}
    ${${mpi}_flags} "${${mpi}_program}" ${level} ${setup} ${test_UNPARSED_ARGUMENTS})
  set_tests_properties(mpi.${mpi}.${name} PROPERTIES LABELS mpi TIMEOUT 60 SKIP_RETURN_CODE 77)
  gpuwire_set_mpi_environment(mpi.${mpi}.${name} ${GPUWIRE_TCP_ENVIRONMENT}
    "LD_LIBRARY_PATH=${library_path}" "GPUWIRE_NCCL_LIBRARY=${standins}/libnccl.so.2" ${test_ENVIRONMENT})
endfunction()

foreach(mpi ${mpis})
  foreach(level single funneled serialized multiple)
    foreach(setup mpi staged)
      add_cases(${level}.${setup} ${mpi} 3 ${level} ${setup}
        second_thread between_post_and_wait freed_communicator outlives_finalize)
    endforeach()
    add_cases(${level}.host ${mpi} 3 ${level} host second_thread waits_drive_mpi freed_communicator outlives_finalize)
    add_cases(${level}.nccl ${mpi} 3 ${level} nccl
      second_thread waits_drive_mpi one_rank_on_second_thread freed_communicator outlives_finalize)
  endforeach()
  add_cases(cycles ${mpi} 2 single mpi-apart cycles)
  add_cases(callbacks ${mpi} 3 single mpi bad_tables last_round_needs_progress failing_callbacks)
  add_cases(apart ${mpi} 3 single mpi-apart sessions_end_apart stray_message)
  add_cases(reductions ${mpi} 5 single mpi one_sender_a_host one_host_bits)
  add_cases(beside-nccl ${mpi} 3 single nccl one_sender_a_host no_gpu_work)
  add_cases(one-rank-finalizes ${mpi} 3 single nccl one_rank_after_finalize)
endforeach()

# add_namespace_test(NAME SCRIPT args...)
function(add_namespace_test name script)
  add_test(NAME mpi.${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/namespaces/${script}" ${ARGN})
  set_tests_properties(mpi.${name} PROPERTIES LABELS mpi TIMEOUT 90 SKIP_RETURN_CODE 77 PROCESSORS 2)
  gpuwire_set_mpi_environment(mpi.${name})
endfunction()

add_namespace_test(built.namespaces.heat3d same-bits.sh "${built_launcher}" $<TARGET_FILE:heat3d> --cells 25)
if(GPUWIRE_HAVE_FORTRAN)
  # It prints how far it is from one rank's solution, so a single wrong bit shows.
  add_namespace_test(built.namespaces.euler same-bits.sh "${built_launcher}" $<TARGET_FILE:euler_fortran> 48)
endif()
foreach(mpi ${mpis})
  foreach(fault cut unreachable)
    add_namespace_test(${mpi}.namespaces.${fault} broken-network.sh ${fault} "${${mpi}_launcher}" "${${mpi}_program}")
  endforeach()
endforeach()

add_cases(last-round.host built 3 single host last_round_needs_progress)
add_cases(last-round.nccl built 3 single nccl last_round_needs_progress)

function(add_fallback_tests name cause variable)
  set(check THROUGH "${CMAKE_CURRENT_SOURCE_DIR}/expect-warning.sh" "${cause}")
  add_cases(${name}.falls-back built 3 single nccl-apart falls_back ${check} ENVIRONMENT ${variable})
  # Ranks 0 and 1 cannot see each other's GPU, so the first fallback fails too.
  add_cases(${name}.traced built 3 single nccl falls_back ${check} ENVIRONMENT ${variable} GPUWIRE_TRACE=trace)
  add_cases(${name}.refused built 3 single nccl nccl_is_refused ENVIRONMENT ${variable})
endfunction()

add_fallback_tests(no-nccl libabsent "GPUWIRE_NCCL_LIBRARY=${standins}/libabsent.so")
add_fallback_tests(nccl-init-fails "[iI]nit" STANDIN_FAULTS=init-fails)
add_cases(one-nccl-init-fails built 3 single nccl-apart one_init_fails falls_back
  THROUGH "${CMAKE_CURRENT_SOURCE_DIR}/expect-warning.sh" "rank 2")
