add_executable(gpuwire-suite
  main.cpp cycles.cpp layouts.cpp soak.cpp
  conformance/abuse.cpp conformance/bad_collectives.cpp conformance/bad_input.cpp conformance/bad_irregular.cpp
  conformance/distributions.cpp conformance/exact_sums.cpp conformance/floating_point.cpp conformance/freed_buffers.cpp
  conformance/irregular.cpp conformance/large_groups.cpp conformance/locations.cpp conformance/matching.cpp
  conformance/memory_kinds.cpp conformance/reductions.cpp conformance/settings.cpp conformance/shapes.cpp
  conformance/graphs.cpp conformance/routes.cpp conformance/streams.cpp conformance/surroundings.cpp
  faults/bad_counts.cpp faults/broken_stderr.cpp faults/control_links.cpp faults/delays.cpp faults/endings.cpp
  faults/false_alarms.cpp faults/fixture.cpp faults/forks.cpp faults/links.cpp faults/losses.cpp faults/mismatches.cpp
  faults/printing.cpp faults/reports.cpp faults/slow_link.cpp faults/stalls.cpp faults/starts.cpp
  faults/graphs.cpp faults/queues.cpp faults/suspensions.cpp
  harness/child.cpp harness/cuda.cpp harness/device.cpp harness/distribution.cpp harness/every_operation.cpp
  harness/exact_sum.cpp harness/exchange.cpp harness/expect.cpp harness/floating_point_mode.cpp harness/location.cpp
  harness/memory.cpp harness/mixed_group.cpp harness/options.cpp harness/plan.cpp harness/process.cpp
  harness/process_pool.cpp harness/rank.cpp harness/reduction.cpp harness/runner.cpp harness/traffic.cpp
  harness/graph.cpp harness/transfer.cpp harness/with_mpi.cpp harness/worker.cpp)
target_link_libraries(gpuwire-suite PRIVATE gpuwire::gpuwire Threads::Threads ${CMAKE_DL_LIBS})
gpuwire_warnings(gpuwire-suite)
# Parsing the standard headers once for many files, and optimising less, cuts the build to a fraction.
set_target_properties(gpuwire-suite PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
target_compile_options(gpuwire-suite PRIVATE -O1)

add_library(gpuwire-suite-mpi-built MODULE harness/mpi_plugin.c)
target_link_libraries(gpuwire-suite-mpi-built PRIVATE gpuwire::gpuwire MPI::MPI_C)
target_compile_definitions(gpuwire-suite-mpi-built PRIVATE "LAUNCHER=\"${MPIEXEC_EXECUTABLE}\"")
set_target_properties(gpuwire-suite-mpi-built PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
gpuwire_warnings(gpuwire-suite-mpi-built)
add_dependencies(gpuwire-suite gpuwire-suite-mpi-built)

# Debian has Open MPI and MPICH side by side.
find_program(GPUWIRE_OTHER_MPICC mpicc.${other_mpi})
find_program(GPUWIRE_OTHER_MPIEXEC mpiexec.${other_mpi})
if(GPUWIRE_OTHER_MPICC AND GPUWIRE_OTHER_MPIEXEC)
  set(plugin "${PROJECT_BINARY_DIR}/lib/gpuwire-suite-mpi-other.so")
  set(source "${CMAKE_CURRENT_SOURCE_DIR}/harness/mpi_plugin.c")
  add_custom_command(OUTPUT "${plugin}" VERBATIM
    COMMAND "${GPUWIRE_OTHER_MPICC}" -shared -fPIC -O1 -Wall -Wextra "-I${PROJECT_SOURCE_DIR}/include"
      "-DLAUNCHER=\"${GPUWIRE_OTHER_MPIEXEC}\"" "${source}" -o "${plugin}"
    DEPENDS "${source}" "${PROJECT_SOURCE_DIR}/include/gpuwire_mpi.h" "${PROJECT_SOURCE_DIR}/include/gpuwire.h")
  add_custom_target(gpuwire-suite-mpi-other ALL DEPENDS "${plugin}")
  add_dependencies(gpuwire-suite-mpi-other gpuwire-suite-mpi-built)
endif()

add_executable(after-mpi-finalize after_mpi_finalize.c)
target_link_libraries(after-mpi-finalize PRIVATE gpuwire::gpuwire MPI::MPI_C)
gpuwire_warnings(after-mpi-finalize)
gpuwire_add_mpi_test(NAME suite.after-mpi-finalize RANKS 3 COMMAND after-mpi-finalize)

add_executable(gpuwire-scale scale.cpp)
target_link_libraries(gpuwire-scale PRIVATE gpuwire::gpuwire Threads::Threads)
gpuwire_warnings(gpuwire-scale)
foreach(case culprit descriptors mappings)
  add_test(NAME suite.scale.${case} COMMAND gpuwire-scale ${case})
  # So many ranks would starve any test beside them.
  set_tests_properties(suite.scale.${case} PROPERTIES TIMEOUT 120 RUN_SERIAL ON)
endforeach()

# Limits on time are loose here, since the machine may be busy. A later --slack overrides this one.
function(add_suite_test name part setup)
  add_test(NAME suite.${name}.${part} COMMAND gpuwire-suite ${part} --setup ${setup} --slack 5 --quiet ${ARGN})
  set_tests_properties(suite.${name}.${part} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77 ${heavy_test})
endfunction()

add_suite_test(host conformance host --quick)
add_suite_test(host faults host --jobs 6)
add_suite_test(host soak host --jobs 4 --count 60)
add_suite_test(host cycles host --count 200)
add_suite_test(host layouts host)

# With the machine to themselves, a few cases hold the promises of 1 s to a slack of 1 s.
set(timed_faults --slack 1 loss/killed/all-idle loss/exits/before-posting loss/aborts/before-posting mismatch/tags
  stall/chain/never-posts stall/chain/stopped)
add_suite_test(serial-host faults host ${timed_faults} stall/in-barrier stderr/full/watchdog suspended/then-a-stall)
add_suite_test(serial-host conformance host --slack 1 large-group/post-is-bounded)
set_tests_properties(suite.serial-host.faults suite.serial-host.conformance PROPERTIES RUN_SERIAL ON)

# Slow cases whose subject is not the library underneath. A set-up that varies only that library leaves them out.
set(no_slow_conformance -over-4-gib -large-group/ -/on- -floating-point/)
set(no_slow_faults -suspended/ -delay/ -stderr/ -no-fault/ -link/ -report/)

add_suite_test(mpi-built conformance mpi-host --quick -over-4-gib)
add_suite_test(mpi-built faults mpi-host --quick --jobs 6)
add_suite_test(mpi-built soak mpi-host --jobs 4 --count 24)
if(TARGET gpuwire-suite-mpi-other)
  add_suite_test(mpi-other conformance mpi-host --mpi other --quick ${no_slow_conformance})
  add_suite_test(mpi-other faults mpi-host --mpi other --quick --jobs 6 ${no_slow_faults})
  add_suite_test(mpi-other soak mpi-host --mpi other --jobs 4 --count 24)
endif()
add_suite_test(mpi-multiple conformance mpi-host --mpi-threads multiple --quick ${no_slow_conformance})
add_suite_test(mpi-multiple faults mpi-host --mpi-threads multiple --quick --jobs 3 loss/aborts/ mismatch/count/)
add_suite_test(mpi-only conformance mpi-only-host --mpi-threads serialized --quick --ranks 3 ${no_slow_conformance})

foreach(setup ipc nccl-net nccl-p2p nccl-p2p-nodirect nccl-two-hosts nccl-p2p-hosts nccl mpi-gpu)
  add_suite_test(${setup} conformance ${setup})
  add_suite_test(${setup} faults ${setup} --jobs 4)
  set_tests_properties(suite.${setup}.conformance suite.${setup}.faults PROPERTIES LABELS gpu RESOURCE_LOCK gpu)
endforeach()

# The stand-ins for the driver and NCCL test the transports' logic, and say nothing of how a GPU behaves.
function(add_standin_test name part setup)
  add_suite_test(${name} ${part} ${setup} --quick ${ARGN})
  set(standins "${PROJECT_BINARY_DIR}/lib/standin")
  set(environment "LD_LIBRARY_PATH=${standins}" "GPUWIRE_NCCL_LIBRARY=${standins}/libnccl.so.2" STANDIN_DEVICES=4
    GPUWIRE_TEST_REQUIRE_GPU=1)
  set_tests_properties(suite.${name}.${part} PROPERTIES LABELS standin ENVIRONMENT "${environment}")
endfunction()

if(TARGET standin-nccl)
  foreach(setup ipc nccl nccl-p2p-hosts)
    add_standin_test(standin-${setup} conformance ${setup})
  endforeach()
  add_standin_test(standin-ipc faults ipc --jobs 6)
  add_standin_test(standin-nccl faults nccl --jobs 6 ${no_slow_faults})
  add_standin_test(standin-nccl-p2p-hosts faults nccl-p2p-hosts --jobs 6)
  foreach(setup nccl-p2p-nodirect nccl-two-hosts)
    add_standin_test(standin-${setup} conformance ${setup} routes/ graphs/ streams/ irregular/random)
    add_standin_test(standin-${setup} faults ${setup} --jobs 6 graphs/ mismatch/ queue/ stall/watchdog/)
  endforeach()
  add_standin_test(standin-replays conformance nccl --ranks 2 --count 100000 graphs/many-replays)
  add_standin_test(standin-beside-nccl conformance nccl-p2p-hosts --mpi built mpi-is-lost/)
  add_standin_test(standin-mpi conformance mpi-gpu -over-4-gib -large-group/)
  add_standin_test(standin-mpi faults mpi-gpu --jobs 6 loss/ stall/ mismatch/ leave/ no-fault/computes-before)
  add_standin_test(standin-mpi-multiple conformance mpi-gpu --mpi-threads multiple streams/ reductions/ shapes/large
    irregular/random collectives/ exact-sum/random)
  add_standin_test(standin-mpi-multiple faults mpi-gpu --mpi-threads multiple --jobs 4 stall/watchdog/ leave/drain
    link/silent-with loss/aborts/behind loss/aborts/in-)
  add_standin_test(serial-standin faults nccl-p2p-hosts ${timed_faults} stall/watchdog/in-stream-synchronize)
  set_tests_properties(suite.serial-standin.faults PROPERTIES RUN_SERIAL ON)
  # Kernels that spin are slow on a CPU, so only some of the cases run that way.
  add_suite_test(standin-mps conformance ipc --quick --ranks 3 matching/ shapes/halo shapes/all-to-all
    shapes/large-and streams/replays streams/repeats reductions/on- irregular/random/committed irregular/counts
    irregular/accumulation/large-send collectives/among collectives/sizes routes/small-and-large routes/side-by-side)
  add_suite_test(standin-mps faults ipc --quick --ranks 3 --jobs 2 loss/aborts/before stall/chain/never-posts
    queue/)
  set_tests_properties(suite.standin-mps.conformance suite.standin-mps.faults PROPERTIES LABELS standin
    ENVIRONMENT "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib/standin;STANDIN_MPS=1;GPUWIRE_TEST_REQUIRE_GPU=1")
endif()
