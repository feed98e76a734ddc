if(NOT MPI_C_COMPILER OR NOT MPI_CXX_COMPILER)
  message(STATUS "The listings in the docs are not checked: MPI has no compiler wrappers")
  return()
endif()

function(add_listings_test name)
  add_test(NAME ${name} COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/check_listings.py"
    --mpiexec "${MPIEXEC_EXECUTABLE}" --library "${GPUWIRE_LIBRARY_FILE}" ${ARGN})
  gpuwire_set_mpi_environment(${name})
endfunction()

set(c_and_cpp --c "${MPI_C_COMPILER}" --cpp "${MPI_CXX_COMPILER}")
add_listings_test(docs.listings ${c_and_cpp})
add_listings_test(docs.broken_listings ${c_and_cpp} "${CMAKE_CURRENT_SOURCE_DIR}/broken.md")
set_tests_properties(docs.broken_listings PROPERTIES PASS_REGULAR_EXPRESSION "\n0 listings passed, 5 failed")

if(GPUWIRE_HAVE_FORTRAN AND CMAKE_Fortran_COMPILER_ID STREQUAL "GNU")
  add_listings_test(docs.fortran_listings --f90 "${MPI_Fortran_COMPILER}"
    --modules "$<TARGET_PROPERTY:gpuwire_fortran,Fortran_MODULE_DIRECTORY>"
    --module-library "$<TARGET_FILE:gpuwire_fortran>")
endif()
