add_subdirectory(common)

foreach(example ring particles stalled_rank transpose)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE example_common)
  gpuwire_warnings(${example})
endforeach()

# One source gives `name` for the CPU and `name`_cuda for a GPU. Without fused multiply-adds, both round alike.
function(add_portable_example name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE backend_cpu)
  target_compile_options(${name} PRIVATE "$<$<CXX_COMPILER_ID:GNU,Clang>:-ffp-contract=off>")
  gpuwire_warnings(${name})
  if(GPUWIRE_HAVE_CUDA)
    add_executable(${name}_cuda)
    add_source_as_cuda(${name}_cuda ${source})
    target_link_libraries(${name}_cuda PRIVATE backend_cuda)
    target_compile_options(${name}_cuda PRIVATE
      "$<$<CUDA_COMPILER_ID:NVIDIA>:--extended-lambda;--fmad=false;-Xcompiler=-ffp-contract=off>")
    gpuwire_warnings(${name}_cuda)
  endif()
endfunction()

add_portable_example(heat3d heat3d/heat3d.cpp)
add_portable_example(poisson poisson/poisson.cpp)
add_portable_example(statevector statevector.cpp)

function(add_portable_test program case ranks)
  gpuwire_add_mpi_test(NAME example.${program}.${case} RANKS ${ranks} COMMAND ${program} ${ARGN})
  if(GPUWIRE_HAVE_CUDA)
    gpuwire_add_mpi_test(NAME example.${program}_cuda.${case} RANKS ${ranks} GPU COMMAND ${program}_cuda ${ARGN})
  endif()
endfunction()

foreach(ranks 1 2 4)
  gpuwire_add_mpi_test(NAME example.ring.${ranks} RANKS ${ranks} COMMAND ring)
  gpuwire_add_mpi_test(NAME example.particles.${ranks} RANKS ${ranks} COMMAND particles)
  add_portable_test(statevector ${ranks} ${ranks})
endforeach()
gpuwire_add_mpi_test(NAME example.stalled_rank RANKS 4 COMMAND stalled_rank)

# 25 cells split unevenly over each of these.
foreach(ranks 2 3 4)
  add_portable_test(heat3d same_bits.${ranks} ${ranks} --cells 25 --compare)
endforeach()
add_portable_test(heat3d second_order 2 --cells 24 --converge)
# Blocks one and two cells thick, which have no interior.
gpuwire_add_mpi_test(NAME example.heat3d.thin_blocks RANKS 5 COMMAND heat3d --cells 8 --compare --picture heat3d.png)

foreach(ranks 2 3 4 5)
  add_portable_test(poisson same_bits.${ranks} ${ranks} --cells 24 --compare)
endforeach()
# The error that is allowed falls with the square of the spacing.
add_portable_test(poisson fine_mesh 2 --cells 96)
# One unknown: two ranks have no rows, and the residual is zero long before the first check.
gpuwire_add_mpi_test(NAME example.poisson.empty_ranks RANKS 3 COMMAND poisson --cells 2 --compare)

# Hosts of 2 and 3 ranks.
file(STRINGS "${PROJECT_SOURCE_DIR}/tests/mpi/tcp.env" tcp REGEX "^[A-Z]")
set(compare $<TARGET_FILE:poisson> --cells 24 --compare)
gpuwire_add_mpi_test(NAME example.poisson.same_bits.two_hosts RANKS 2 ENVIRONMENT ${tcp}
  COMMAND env GPUWIRE_HOST_ID=first ${compare} : ${MPIEXEC_NUMPROC_FLAG} 3 env GPUWIRE_HOST_ID=second ${compare})
set_tests_properties(example.poisson.same_bits.two_hosts PROPERTIES FAIL_REGULAR_EXPRESSION "5 ranks over host")

# A row of 5 has empty pencils, and 6 ranks make two rows.
foreach(ranks 5 6)
  gpuwire_add_mpi_test(NAME example.transpose.${ranks} RANKS ${ranks} COMMAND transpose)
endforeach()

add_executable(test-create-mpi tests/create_mpi.c)
target_link_libraries(test-create-mpi PRIVATE example_common)
gpuwire_warnings(test-create-mpi)
gpuwire_add_mpi_test(NAME example.create_mpi RANKS 2 COMMAND test-create-mpi)
