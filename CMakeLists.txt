cmake_minimum_required(VERSION 3.20)

file(STRINGS include/gpuwire.h version_lines REGEX "^#define GPUWIRE_VERSION_(MAJOR|MINOR|PATCH) ")
foreach(part MAJOR MINOR PATCH)
  string(REGEX MATCH "${part} ([0-9]+)" _ "${version_lines}")
  set(version_${part} ${CMAKE_MATCH_1})
endforeach()

project(gpuwire
  VERSION ${version_MAJOR}.${version_MINOR}.${version_PATCH}
  DESCRIPTION "Bounded, checked exchange of GPU buffers between the ranks of an MPI job"
  LANGUAGES C)

string(COMPARE EQUAL "${PROJECT_SOURCE_DIR}" "${CMAKE_SOURCE_DIR}" top_level)
option(GPUWIRE_BUILD_TOOLS "Build gpuwire-check (needs MPI)" ${top_level})
option(GPUWIRE_BUILD_EXAMPLES "Build the examples (needs MPI)" ${top_level})
option(GPUWIRE_BUILD_BENCH "Build gpuwire-bench (needs MPI)" ${top_level})
option(GPUWIRE_BUILD_TESTS "Build the tests, and with them the tools and examples (needs MPI)" ${top_level})
option(GPUWIRE_INSTALL "Add gpuwire's install rules" ON)
option(GPUWIRE_WERROR "Treat compiler warnings in gpuwire's own programs as errors" OFF)
set(GPUWIRE_CUDA AUTO CACHE STRING "Build the CUDA examples and tests: AUTO, ON or OFF")
set(GPUWIRE_FORTRAN AUTO CACHE STRING "Build the Fortran examples and tests: AUTO, ON or OFF")
set(GPUWIRE_PREBUILT_LIBRARY "" CACHE FILEPATH "A libgpuwire.so to use instead of running cargo")
set(GPUWIRE_CARGO_PROFILE release CACHE STRING "The cargo profile of the library")
set(GPUWIRE_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")

if(top_level AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type of the programs" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/library.cmake)

if(GPUWIRE_BUILD_TOOLS OR GPUWIRE_BUILD_EXAMPLES OR GPUWIRE_BUILD_BENCH OR GPUWIRE_BUILD_TESTS)
  include(cmake/programs.cmake)
  include(cmake/testing.cmake)
endif()

include(cmake/gpuwire-fortran.cmake)
_gpuwire_add_fortran_target("${PROJECT_SOURCE_DIR}/include")

macro(add_if_there folder)
  if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt"
     AND (NOT GPUWIRE_ONLY OR "${folder}" IN_LIST GPUWIRE_ONLY))
    add_subdirectory(${folder})
  endif()
endmacro()

if(GPUWIRE_BUILD_TOOLS OR GPUWIRE_BUILD_TESTS)
  add_if_there(tools)
endif()
if(GPUWIRE_BUILD_EXAMPLES OR GPUWIRE_BUILD_TESTS)
  add_if_there(examples)
  if(GPUWIRE_HAVE_FORTRAN)
    add_if_there(examples/fortran)
  endif()
endif()
if(GPUWIRE_BUILD_BENCH)
  add_if_there(bench)
endif()
if(GPUWIRE_BUILD_TESTS)
  add_subdirectory(tests)
endif()
