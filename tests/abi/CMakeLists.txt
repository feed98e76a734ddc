add_test(NAME abi.list COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/check_abi.py"
  "${CMAKE_C_COMPILER}" "${PROJECT_SOURCE_DIR}/include" "${GPUWIRE_LIBRARY_FILE}")

function(add_header_test cc cxx)
  add_test(NAME abi.headers.${cc} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check-headers.sh"
    ${cc} ${cxx} "${PROJECT_SOURCE_DIR}" ${mpi_include_flags})
  set_tests_properties(abi.headers.${cc} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE mpi_include_flags)
add_header_test(gcc g++)
add_header_test(clang clang++)
