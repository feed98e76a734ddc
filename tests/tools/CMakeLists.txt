add_executable(check_links links.cpp)
target_link_libraries(check_links PRIVATE gpuwire_check_links gpuwire::gpuwire Threads::Threads)
gpuwire_warnings(check_links)
add_test(NAME check.links COMMAND check_links)

add_library(faulty_rank MODULE faulty_rank.c)
target_link_libraries(faulty_rank PRIVATE gpuwire::gpuwire ${CMAKE_DL_LIBS})
gpuwire_warnings(faulty_rank)

# expect(NAME STATUS PATTERN... -- COMMAND...), where no rank sees a real GPU
function(expect name)
  add_test(NAME ${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/expect.sh" ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 60)
  gpuwire_set_mpi_environment(${name} CUDA_VISIBLE_DEVICES=)
endfunction()

set(check "$<TARGET_FILE:gpuwire-check>")
set(small "${check}" --bytes=100003)
set(ranks "${MPIEXEC_EXECUTABLE}" -n)
set(faulty : -n 1 env "LD_PRELOAD=$<TARGET_FILE:faulty_rank>")
set(with_report "${CMAKE_CURRENT_SOURCE_DIR}/with-report.sh")
set(reporting ${small} --report report.txt)

expect(check.alone 0 "^  0 -> 0 " "^OK: .* 1 of 1 links" -- ${ranks} 1 ${check})
expect(check.three_ranks 0 "^No GPU is checked" "rank 2.*pid" "^  2 -> 1 +within a host .* us .* GB/s"
  "^  2 -> 1 .* shm at every size" "^OK: .* 6 of 6 links" -- ${ranks} 3 ${small})
expect(check.needs_gpu 1 "rank 1 on .*: (no CUDA driver|the CUDA driver sees no GPU|libcuda)" "^FAILED: 2 of 2"
  -- ${ranks} 2 ${check} --require-gpu)
expect(check.bad_setting 1 "^FAILED: " "GPUWIRE_TRANSPORT" "^Remedy: correct the setting"
  "^report:   GPUWIRE_TRANSPORT=ncl  .rank 1.$" "^report: FAILED: "
  -- ${with_report} ${ranks} 1 ${reporting} : -n 1 env GPUWIRE_TRANSPORT=ncl ${small})
expect(check.wrong_bytes 1 "^  0 -> 2 .*WRONG: 2 bytes" "end at rank 2" "^FAILED: 2 of 6 links" "^Remedy: "
  -- ${ranks} 2 ${small} ${faulty} FAULT=corrupt ${small})
expect(check.stopped_rank 1 "^FAILED: " "rank 1 .*stopped" "^Remedy: "
  "^report:   1 -> 0 .* shm at every size" "^report:   1 -> 0 .* - us +- GB/s" "^report: FAILED: "
  -- ${with_report} ${ranks} 1 ${reporting} --timeout 3 ${faulty} FAULT=stop ${small} --timeout 3)
expect(check.report_nowhere 2 "cannot write the report to 'no-such-folder/report': No such file"
  -- ${ranks} 2 ${small} --report no-such-folder/report)

# The tool's GPU path, on the stand-ins for the driver and NCCL.
set(standin env -u CUDA_VISIBLE_DEVICES "LD_LIBRARY_PATH=${GPUWIRE_LIBRARY_DIR}/standin")
expect(check.standin_shared_gpu 0 "rank 1.*ipc, GPU 0 .CPU stand-in" "^OK: "
  -- ${ranks} 2 ${standin} ${small} --require-gpu)
expect(check.standin_gpu_each 0 "rank 1.*nccl, GPU 1.*NCCL 2" "^OK: "
  "^  0 -> 1 .* direct up to [0-9]+ bytes, then nccl$" "^  0 -> 1 .* direct +[0-9.]+ us +[0-9.]+ GB/s"
  "^  0 -> 1 .* nccl +[0-9.]+ us +[0-9.]+ GB/s" "^report:   gpuwire: 1" "^report:   rank 1 on .*GPU 1 of 2 visible"
  "^report:   rank 1 of 2.*NCCL 2" "^report:   NCCL_X=1  .all ranks.$" "^report:   NCCL_X_TOKEN=.withheld. "
  "^report:   1 -> 0 .* nccl +[0-9.]+ us" "^report: OK: .* 2 of 2 links"
  -- ${with_report} ${ranks} 2 ${standin} STANDIN_DEVICES=2 NCCL_X=1 NCCL_X_TOKEN=1 ${reporting})
set(two_gpus ${standin} STANDIN_DEVICES=2)
expect(check.standin_direct_off 0 "^  0 -> 1 .* nccl at every size" "^Note: GPUWIRE_DIRECT=off keeps 2 of 2" "^OK: "
  -- ${ranks} 2 ${two_gpus} GPUWIRE_DIRECT=off ${small})
set(three_gpus ${standin} STANDIN_DEVICES=3)
expect(check.standin_lost_stores 0 "^  0 -> 1 .* direct up to" "^  0 -> 2 .* nccl at every size"
  "^Warning: 4 of 6 links within a host fell back to NCCL.*: 0 -> 2, 1 -> 2, 2 -> 0, 2 -> 1" "^OK: .* 6 of 6 links"
  -- ${ranks} 2 ${three_gpus} ${small} : -n 1 ${three_gpus} STANDIN_FAULTS=peer-stores-are-lost ${small})
foreach(route direct nccl)
  expect(check.standin_wrong_by_${route} 1 "^  1 -> 0 .* ${route} .*WRONG" "^FAILED: 1 of 2 links"
    -- ${ranks} 1 ${two_gpus} ${small} ${faulty} FAULT=${route} ${two_gpus} ${small})
endforeach()
expect(check.standin_broken_gpu 1 "rank 1 on .*: cuInit failed .*run nvidia-smi" "^FAILED: 1 of 2"
  "^report:   rank 0 on .*GPU 0 of 1" "^report:   rank 1 on .*: cuInit failed" "^report: FAILED: 1 of 2"
  -- ${with_report} ${ranks} 1 ${standin} ${reporting} : -n 1 ${standin} STANDIN_FAULTS=cuInit ${small})
expect(check.standin_one_without_gpu 1 "rank 1 on .*: the CUDA driver sees no GPU" "^FAILED: 1 of 2"
  -- ${ranks} 1 ${standin} ${small} : -n 1 ${standin} STANDIN_DEVICES=0 ${small})
set(old_nccl ${ranks} 2 ${standin} STANDIN_DEVICES=2 STANDIN_NCCL_VERSION=21805)
expect(check.standin_old_nccl 1 "^FAILED: " "^Remedy: .*2.22 or later" -- ${old_nccl} GPUWIRE_TRANSPORT=nccl ${small})
expect(check.standin_falls_back 0 "NCCL.*2.18" "rank 1.*transport mpi" "^Note: .*staged" "^OK: "
  -- ${old_nccl} ${small})

# The mpi transport, on hosts of 1, 2 and 3 ranks, with TCP on loopback carrying Open MPI's bytes. MPICH keeps its
# shared memory: over UCX's TCP, 4.0.2 often hangs in MPI_Finalize, in plain MPI programs too.
set(tcp env OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo GPUWIRE_SOCKET_IFNAME=lo)
foreach(count 1 2 3)
  set(host${count} -n ${count} env GPUWIRE_HOST_ID=host${count})
endforeach()
set(launcher ${tcp} "${MPIEXEC_EXECUTABLE}")
expect(check.mpi_hosts 0 "rank 5.*transport mpi .shm on this host, mpi to others" "^  0 -> 1 +between hosts"
  "^  1 -> 2 +within a host" "^OK: .* 30 of 30 links"
  -- ${launcher} ${host1} ${small} : ${host2} ${small} : ${host3} ${small})
expect(check.mpi_wrong_bytes 1 "^  0 -> 2 +between hosts .*WRONG: 2 bytes" "^FAILED: 2 of 6 links"
  -- ${launcher} ${host2} ${small} ${faulty} GPUWIRE_HOST_ID=host1 FAULT=corrupt ${small})
expect(check.standin_mpi_hosts 0 "rank 2.*transport mpi .direct on this host, mpi to others., GPU 0"
  "^  0 -> 1 +between hosts" "^  1 -> 2 +within a host" "^OK: .* 6 of 6 links"
  -- ${launcher} ${host1} ${standin} ${small} : ${host2} ${standin} ${small})
expect(check.standin_mpi_only 0 "rank 1.*transport mpi .mpi to all., GPU 0" "^OK: .* 2 of 2 links"
  -- ${tcp} ${ranks} 2 ${standin} GPUWIRE_TRANSPORT=mpi ${small})

expect(check.help 0 "^usage: " -- ${check} --help)
expect(check.unknown_flag 2 "unknown argument '--fast'" -- ${check} --fast)
expect(check.missing_value 2 "--bytes needs a value" -- ${check} --bytes)
expect(check.report_without_file 2 "--report takes .*'--strict'" -- ${check} --report --strict)
expect(check.bad_timeout 2 "--timeout takes .*'nan'" -- ${check} --timeout nan)
foreach(size 0 -1 12Q 99999999999G)
  expect(check.bad_size.${size} 2 "--bytes takes .*'${size}'" -- ${check} --bytes ${size})
endforeach()

set(runner "${CMAKE_CURRENT_SOURCE_DIR}/mock-stage.sh" "${PROJECT_SOURCE_DIR}" -j 2)
expect(gpu_runner.passes 0 "^ok +poisson nccl-net 5" "^18 passed, 0 failed" -- ${runner} examples soak nccl-net)
expect(gpu_runner.checksums_differ 1 "^FAILED one heat3d checksum .*they differ" "^17 passed, 1 failed"
  -- env MOCK_DIGIT=3 ${runner} examples ipc)
expect(gpu_runner.cpu_checksum_differs 1 "^FAILED one poisson checksum in 6 runs .*they differ" "^15 passed, 1 failed"
  -- env MOCK_CPU_DIGIT=5 ${runner} examples nccl)
expect(gpu_runner.skip_fails 1 "^FAILED faults ipc 8 .*skipped" "^0 passed, 3 failed"
  -- env MOCK=skips ${runner} faults ipc)
expect(gpu_runner.silence_fails 1 "^FAILED check ipc .*no line matches" -- env MOCK=is-silent ${runner} check ipc)
expect(gpu_runner.hang_fails 1 "^FAILED check ipc .*timed out" -- env MOCK=hangs ${runner} check ipc --timeout 1)
expect(gpu_runner.mpi_passes 0 "^ok +check mpi-gpu 4" "^ok +fortran mpi-gpu 4" "^15 passed, 0 failed"
  -- env GPUWIRE_TRANSPORT=ipc ${runner} examples fortran check mpi-gpu mpi-gpu-multiple)
expect(gpu_runner.mpi_commands 0 "^check mpi-gpu 4: .*btl=self,tcp .*ID=host0 .*ID=host0 .*ID=host1 .*ID=host1 "
  "^soak mpi-gpu: .* --setup mpi-gpu$" "^faults mpi-gpu-multiple: .* --setup mpi-gpu --mpi-threads multiple$"
  -- ${runner} --list)
expect(gpu_runner.only 0 "^ok +poisson-graph-while ipc 3" "^ok +one poisson checksum in 2 runs" "^4 passed, 0 failed"
  -- ${runner} ipc --only while --only fortran)
expect(gpu_runner.only_nothing 1 "no job has 'graph' in its name" -- ${runner} mpi-gpu --only graph)
expect(gpu_runner.nothing_to_run 1 "none of these set-ups has" -- ${runner} cycles mpi-gpu)
expect(gpu_runner.unknown_part 2 "'fault' is none of" -- ${runner} fault)

expect(example.heat3d.graph_needs_gpu 2 "run heat3d_cuda" -- ${ranks} 1 $<TARGET_FILE:heat3d> --graph)

set(need env GPUWIRE_NO_INSTALL=1 "${PROJECT_SOURCE_DIR}/scripts/need")
expect(need.names_packages 1 "apt-get install g.. gfortran$"
  -- env CXX=no-such-c++ FC=no-such-f90 ${need} compilers fortran)

add_test(NAME trace COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/check_trace.py" 3 ${ranks} 3 $<TARGET_FILE:particles>)
set_tests_properties(trace PROPERTIES TIMEOUT 120)
gpuwire_set_mpi_environment(trace)

add_executable(traced_rank traced_rank.c)
target_link_libraries(traced_rank PRIVATE gpuwire::gpuwire)
gpuwire_warnings(traced_rank)
foreach(case names_and_steps exit_after_abort exit_after_timeout exit_without_destroy test_ends_spans test_is_bounded
    file_size_limit)
  add_test(NAME trace.${case}
    COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/check_trace_limits.py" $<TARGET_FILE:traced_rank> ${case})
  set_tests_properties(trace.${case} PROPERTIES TIMEOUT 120)
endforeach()
