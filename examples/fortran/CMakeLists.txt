add_executable(ring_fortran ring.f90)
add_executable(euler_fortran ideal_gas.f90 euler.f90)

foreach(example ring_fortran euler_fortran)
  target_link_libraries(${example} PRIVATE gpuwire::fortran)
  gpuwire_warnings(${example})
  # They run on the CPU and need gfortran's runtime, so they stay out of bin/, which is carried to GPU machines.
  set_target_properties(${example} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endforeach()

foreach(ranks RANGE 1 4)
  gpuwire_add_mpi_test(NAME ring_fortran_${ranks} RANKS ${ranks} COMMAND ring_fortran)
  gpuwire_add_mpi_test(NAME euler_fortran_${ranks} RANKS ${ranks} COMMAND euler_fortran 48)
endforeach()
gpuwire_add_mpi_test(NAME euler_fortran_through_mpi RANKS 2 ENVIRONMENT GPUWIRE_TRANSPORT=mpi COMMAND euler_fortran 48)
