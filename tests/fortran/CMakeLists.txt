set(module_source "${PROJECT_SOURCE_DIR}/include/gpuwire.f90")
string(COMPARE EQUAL "${CMAKE_Fortran_COMPILER_ID}" GNU is_gfortran)
string(COMPARE EQUAL "${CMAKE_Fortran_COMPILER_ID}" IntelLLVM is_ifx)

# All that the tests here and in examples/fortran run.
add_custom_target(gpuwire_fortran_tests)
add_dependencies(gpuwire_fortran_tests ring_fortran euler_fortran)

# Each program has its own folder of modules, since several compile the same source.
function(add_fortran_program target)
  add_executable(${target} testing.f90 ${ARGN})
  add_dependencies(gpuwire_fortran_tests ${target})
  gpuwire_warnings(${target})
  set_target_properties(${target} PROPERTIES
    Fortran_MODULE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${target}-modules"
    RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  target_compile_options(${target} PRIVATE "$<${is_gfortran}:-std=f2018;-fno-backtrace>")
endfunction()

# A program that compiles the module itself, with the same flags as its other sources.
function(add_fortran_variant target flags)
  add_fortran_program(${target} "${module_source}" ${ARGN})
  target_link_libraries(${target} PRIVATE gpuwire::gpuwire MPI::MPI_Fortran)
  target_compile_options(${target} PRIVATE ${flags})
endfunction()

function(add_fortran_cases program)
  gpuwire_add_mpi_test(NAME ${program}_sections RANKS 2 COMMAND ${program} sections)
  gpuwire_add_mpi_test(NAME ${program}_create RANKS 3 COMMAND ${program} create)
  gpuwire_add_mpi_test(NAME ${program}_callback_timeout RANKS 2 COMMAND ${program} callback_timeout)
  gpuwire_add_mpi_test(NAME ${program}_suspended RANKS 2 COMMAND ${program} suspended)
  gpuwire_add_mpi_test(NAME ${program}_posting RANKS 3 COMMAND ${program} posting)
  gpuwire_add_mpi_test(NAME ${program}_reductions RANKS 3 COMMAND ${program} reductions)
  gpuwire_add_mpi_test(NAME ${program}_irregular RANKS 3 COMMAND ${program} irregular)
  gpuwire_add_mpi_test(NAME ${program}_collectives RANKS 3 COMMAND ${program} collectives)
  gpuwire_add_mpi_test(NAME ${program}_errors RANKS 2 COMMAND ${program} errors)
  gpuwire_add_mpi_test(NAME ${program}_two_hosts RANKS 2 ENVIRONMENT ${GPUWIRE_TCP_ENVIRONMENT}
    COMMAND "${GPUWIRE_OWN_HOST}" $<TARGET_FILE:${program}> two_hosts)
endfunction()

# The library's own log is off, so what the pattern finds was printed by the module.
function(add_fortran_exit_case name ranks status pattern)
  gpuwire_add_mpi_test(NAME fortran_${name} RANKS ${ranks} ENVIRONMENT GPUWIRE_LOG=off
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/expect_exit.sh" ${status} "${pattern}" $<TARGET_FILE:fortran> ${name})
endfunction()

# add_fortran_job_case(NAME RANKS STATUS PATTERN...): the job as a whole prints one line for each pattern.
function(add_fortran_job_case name ranks status)
  add_test(NAME fortran_${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/expect_once.sh" ${status} ${ARGN} --
    "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} ${ranks} ${MPIEXEC_PREFLAGS} $<TARGET_FILE:fortran> ${name})
  set_tests_properties(fortran_${name} PROPERTIES TIMEOUT 120)
  gpuwire_set_mpi_environment(fortran_${name})
endfunction()

set(cases guarded_memory.f90 posix.f90 test_arrays.f90 test_collectives.f90 test_create.f90 test_errors.f90
  test_irregular.f90 test_kinds.f90 test_operations.f90 test_posting.f90 test_reductions.f90 test_reports.f90
  test_sections.f90 test_sendrecv.f90 test_two_hosts.f90 main.f90)
add_fortran_program(fortran ${cases})
target_link_libraries(fortran PRIVATE gpuwire::fortran)
target_compile_options(fortran PRIVATE "$<${is_gfortran}:-O1>")
add_fortran_cases(fortran)
add_fortran_exit_case(stop_on_mismatch 2 70 "failed with GPUWIRE_ERR_MISMATCH:.*(512.*264|264.*512)")
add_fortran_exit_case(stop_on_refusal 1 70 "gpuwire_create failed with GPUWIRE_ERR_ARGUMENT:.*after MPI_Finalize")
add_fortran_exit_case(stop_on_operation_as_stat 1 70 "reads as .comm, values, op, stat")
gpuwire_add_mpi_test(NAME fortran_reports RANKS 2 COMMAND fortran reports)
add_fortran_job_case(stop_on_abort 4 70 "negative pressure" "last words")
add_fortran_job_case(stop_on_bad_config 4 70 "4242")
add_fortran_job_case(leftover_operations 3 0 "MPI_SUM.*: pass GPUWIRE_SUM" "MPI_MAX.*: pass GPUWIRE_MAX")
add_fortran_job_case(unread_refusal 3 0 "warning: gpuwire_allreduce_host was refused.*GPUWIRE_LAND")
# Intel's runtime catches SIGSEGV, and exits with its own number for it.
add_fortran_exit_case(copy_faults 1 $<IF:${is_ifx},174,139> "copying a guarded section")

add_fortran_program(fortran_gpu posix.f90 cuda_driver.f90 gpu.f90)
target_link_libraries(fortran_gpu PRIVATE gpuwire::fortran ${CMAKE_DL_LIBS})
set_target_properties(fortran_gpu PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
gpuwire_add_mpi_test(NAME fortran_gpu RANKS 2 GPU COMMAND fortran_gpu)
if(TARGET standin-cuda)
  add_dependencies(gpuwire_fortran_tests standin-cuda)
  # The compiler's runtime may be found only through the caller's path.
  string(JOIN ":" library_path "$<TARGET_FILE_DIR:standin-cuda>" $ENV{LD_LIBRARY_PATH})
  gpuwire_add_mpi_test(NAME fortran_standin RANKS 2 COMMAND fortran_gpu
    ENVIRONMENT "LD_LIBRARY_PATH=${library_path}" GPUWIRE_TEST_REQUIRE_GPU=1)
endif()

find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
add_test(NAME fortran_matches_header COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/check_against_header.py")
add_test(NAME fortran_generated COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/generate_typed.py" --check)

if(is_ifx)
  add_fortran_variant(fortran_wide "-O0;-i8;-r8;SHELL:-check bounds,pointers" ${cases})
  add_fortran_cases(fortran_wide)
endif()

if(NOT is_gfortran)
  return()
endif()

add_fortran_variant(fortran_wide "-O0;-fdefault-integer-8;-fdefault-real-8;-fcheck=bounds,pointer" ${cases})
add_fortran_cases(fortran_wide)

add_fortran_variant(fortran_optimised "-O3;-flto" optimised.f90)
target_link_options(fortran_optimised PRIVATE -O3 -flto)
gpuwire_add_mpi_test(NAME fortran_optimised RANKS 2 COMMAND fortran_optimised)

# On a GPU this one needs libgomp's NVIDIA plugin, which few machines have, so it is run by hand there.
add_fortran_program(fortran_directives directives.f90)
target_compile_options(fortran_directives PRIVATE -fopenacc -fopenmp -foffload=disable)
target_link_options(fortran_directives PRIVATE -fopenacc -fopenmp -foffload=disable)
target_link_libraries(fortran_directives PRIVATE gpuwire::fortran)
set_target_properties(fortran_directives PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
foreach(model openacc openmp)
  gpuwire_add_mpi_test(NAME fortran_${model}_host RANKS 2 ENVIRONMENT ACC_DEVICE_TYPE=host OMP_TARGET_OFFLOAD=disabled
    COMMAND fortran_directives ${model})
endforeach()

function(add_fortran_compile_error name pattern)
  add_test(NAME fortran_${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/expect_exit.sh" 1 "${pattern}"
    "${CMAKE_Fortran_COMPILER}" -fsyntax-only -fmax-errors=1 "-I${CMAKE_CURRENT_BINARY_DIR}/fortran_optimised-modules"
    "${CMAKE_CURRENT_SOURCE_DIR}/${name}.f90")
endfunction()
add_fortran_compile_error(vector_subscript "1, 5, 2.*Error")
add_fortran_compile_error(unsupported_type "CHARACTER.*a_type_and_rank_that_gpuwire_view_takes")
add_test(NAME fortran_refused COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check_refused.sh" "${CMAKE_Fortran_COMPILER}"
  "${CMAKE_CURRENT_BINARY_DIR}/fortran_optimised-modules" "${CMAKE_CURRENT_SOURCE_DIR}/refused.f90")

# These two are carried to GPU machines, which may not have gfortran's runtime. Before 13 it has no -static-libquadmath.
foreach(runtime gfortran quadmath)
  execute_process(COMMAND "${CMAKE_Fortran_COMPILER}" -print-file-name=lib${runtime}.a
    OUTPUT_VARIABLE ${runtime}_archive OUTPUT_STRIP_TRAILING_WHITESPACE)
endforeach()
foreach(program fortran_gpu fortran_directives)
  if(IS_ABSOLUTE "${gfortran_archive}")
    target_link_options(${program} PRIVATE -static-libgfortran)
  endif()
  if(IS_ABSOLUTE "${quadmath_archive}")
    target_link_options(${program} PRIVATE "LINKER:--whole-archive,${quadmath_archive},--no-whole-archive")
  endif()
endforeach()
