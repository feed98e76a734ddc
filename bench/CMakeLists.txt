if(NOT TARGET example_common)
  add_subdirectory(../examples/common example-common)
endif()

# All that is the same with and without a GPU.
add_library(bench_core OBJECT
  allocations.cpp contender.cpp costs.cpp options.cpp plan.cpp progress.cpp report.cpp routes.cpp summands.cpp
  timing.cpp with_gpuwire.cpp with_mpi.cpp workload.cpp
  collectives/contender.cpp collectives/with_gpuwire.cpp collectives/with_mpi.cpp
  loops/contender.cpp loops/timing.cpp loops/with_gpuwire.cpp loops/with_mpi.cpp)
target_include_directories(bench_core PUBLIC . ../examples)
target_link_libraries(bench_core PUBLIC example_common Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(bench_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0) # halves the compile time
gpuwire_warnings(bench_core)

add_library(bench_cpu OBJECT kernels.cpp loops/state.cpp platform_cpu.cpp)
target_link_libraries(bench_cpu PUBLIC bench_core backend_cpu)
set_target_properties(bench_cpu PROPERTIES UNITY_BUILD ON)
gpuwire_warnings(bench_cpu)

add_executable(gpuwire-bench main.cpp)
target_link_libraries(gpuwire-bench PRIVATE bench_core bench_cpu)
gpuwire_warnings(gpuwire-bench)

if(GPUWIRE_HAVE_CUDA)
  add_executable(gpuwire-bench-cuda main.cpp gpu/collectives_nccl.cpp gpu/cub_sum.cu gpu/flagged.cu
    gpu/loops_flagged.cpp gpu/loops_nccl.cpp gpu/loops_nvshmem.cpp gpu/nccl.cpp gpu/platform_cuda.cpp gpu/with_cub.cpp
    gpu/with_nccl.cpp gpu/with_staged_mpi.cpp)
  set_target_properties(gpuwire-bench-cuda PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  add_source_as_cuda(gpuwire-bench-cuda kernels.cpp)
  add_source_as_cuda(gpuwire-bench-cuda loops/state.cpp)
  target_include_directories(gpuwire-bench-cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(gpuwire-bench-cuda PRIVATE bench_core backend_cuda)
  gpuwire_warnings(gpuwire-bench-cuda)
  include(gpu/nvshmem.cmake)
endif()

if(GPUWIRE_BUILD_TESTS)
  # Short runs that check bytes and output, never times.
  set(rows 1x8B,1x1MiB,26x4KiB,faces8,heat8,heat8-serial,allreduce,allreduce-host,loops,indexed,migrate)
  foreach(size 8B 264KiB 8B-host 264KiB-host)
    string(APPEND rows ,broadcast-${size},allgather-${size},alltoall-${size})
  endforeach()
  string(APPEND rows ,minloc,sum-3MiB,sum-264B-wide,sum-3MiB-wide)
  set(flags --steps 5 --seconds 0.001)
  gpuwire_add_mpi_test(NAME bench.bytes RANKS 3 COMMAND gpuwire-bench --rows ${rows} ${flags})
  if(GPUWIRE_HAVE_CUDA)
    gpuwire_add_mpi_test(NAME bench.bytes_cuda RANKS 1 GPU COMMAND gpuwire-bench-cuda --rows ${rows},graphs ${flags})
  endif()

  foreach(check byte collective loop)
    add_executable(bench-${check}-check test_${check}_check.cpp)
    target_link_libraries(bench-${check}-check PRIVATE bench_core bench_cpu)
    set_target_properties(bench-${check}-check PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
    gpuwire_warnings(bench-${check}-check)
  endforeach()
  gpuwire_add_mpi_test(NAME bench.byte_check RANKS 1 COMMAND bench-byte-check)
  gpuwire_add_mpi_test(NAME bench.collective_check RANKS 2 COMMAND bench-collective-check)
  gpuwire_add_mpi_test(NAME bench.loop_check RANKS 2 COMMAND bench-loop-check)

  find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
  add_test(NAME bench.results COMMAND Python3::Interpreter -B -m unittest test_results test_run
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(bench.results PROPERTIES TIMEOUT 180)
  gpuwire_set_mpi_environment(bench.results
    "MPIEXEC=${MPIEXEC_EXECUTABLE}" "BENCH_BIN=$<TARGET_FILE_DIR:gpuwire-bench>")
endif()
