foreach(part exchange failure)
  add_executable(cxx_${part} ${part}.cpp)
  target_link_libraries(cxx_${part} PRIVATE gpuwire::gpuwire Threads::Threads)
  gpuwire_warnings(cxx_${part})
  add_test(NAME cxx.${part} COMMAND cxx_${part})
  set_tests_properties(cxx.${part} PROPERTIES TIMEOUT 60)
endforeach()

add_executable(cxx_two_hosts two_hosts.cpp)
target_link_libraries(cxx_two_hosts PRIVATE gpuwire::gpuwire MPI::MPI_CXX Threads::Threads)
gpuwire_warnings(cxx_two_hosts)
gpuwire_add_mpi_test(NAME cxx.two_hosts RANKS 2 TIMEOUT 60 ENVIRONMENT ${GPUWIRE_TCP_ENVIRONMENT}
  COMMAND "${GPUWIRE_OWN_HOST}" $<TARGET_FILE:cxx_two_hosts>)

add_test(NAME cxx.refused COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check-refused.sh"
  "${CMAKE_CXX_COMPILER}" "${PROJECT_SOURCE_DIR}/include" "${CMAKE_CURRENT_SOURCE_DIR}/refused.cpp")
