# Apart, so that tests/tools can try it without starting a job.
add_library(gpuwire_check_links STATIC check/links.cpp check/tables.cpp)
target_include_directories(gpuwire_check_links PUBLIC check)
gpuwire_warnings(gpuwire_check_links)

add_executable(gpuwire-check check/environment.cpp check/facts.cpp check/job.cpp check/main.cpp check/memory.cpp
  check/options.cpp check/probe.cpp check/report.cpp check/survey.cpp check/verdict.cpp)
set_target_properties(gpuwire-check PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0) # parses the headers once
target_link_libraries(gpuwire-check PRIVATE gpuwire_check_links gpuwire::gpuwire MPI::MPI_CXX ${CMAKE_DL_LIBS})
gpuwire_warnings(gpuwire-check)

if(GPUWIRE_INSTALL)
  file(RELATIVE_PATH bindir_to_libdir "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_property(TARGET gpuwire-check APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bindir_to_libdir}")
  # Keeps the way to an MPI outside the system's folders.
  set_property(TARGET gpuwire-check PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS gpuwire-check)
endif()
