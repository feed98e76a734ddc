# Languages, MPI and compiler settings of gpuwire's own programs: tools, examples, benchmarks and tests.

include(CheckLanguage)
enable_language(CXX)

# Enables `language` as the AUTO, ON or OFF in the variable `choice` says, and sets `have`.
macro(_gpuwire_optional_language language choice have)
  string(TOUPPER "${${choice}}" wanted)
  set(${have} FALSE)
  if(NOT CMAKE_${language}_COMPILER)
    # Look again on each run: the compiler may have been installed since.
    unset(CMAKE_${language}_COMPILER CACHE)
  endif()
  if(wanted STREQUAL "AUTO")
    check_language(${language})
    if(CMAKE_${language}_COMPILER)
      set(${have} TRUE)
    endif()
  elseif(wanted MATCHES "^(ON|YES|TRUE|1)$")
    set(${have} TRUE)
  elseif(NOT wanted MATCHES "^(OFF|NO|FALSE|0)$")
    message(FATAL_ERROR "${choice} is '${${choice}}', but must be AUTO, ON or OFF.")
  endif()
  if(${have})
    enable_language(${language})
  endif()
endmacro()

include(cmake/nvcc.cmake)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
_gpuwire_optional_language(CUDA GPUWIRE_CUDA GPUWIRE_HAVE_CUDA)
set(GPUWIRE_HAVE_CUDA ${GPUWIRE_HAVE_CUDA} CACHE INTERNAL "Read by scripts/demo")
_gpuwire_optional_language(Fortran GPUWIRE_FORTRAN GPUWIRE_HAVE_FORTRAN)

find_package(Threads REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "Leave out MPI's removed C++ bindings")
find_package(MPI)
if(NOT MPI_C_FOUND OR NOT MPI_CXX_FOUND)
  message(FATAL_ERROR "gpuwire's tools, examples and tests need MPI (Debian, Ubuntu: libopenmpi-dev). \
The library does not: to build it alone, set GPUWIRE_BUILD_TOOLS, GPUWIRE_BUILD_EXAMPLES, GPUWIRE_BUILD_BENCH and \
GPUWIRE_BUILD_TESTS to OFF.")
endif()
if(GPUWIRE_HAVE_FORTRAN AND NOT MPI_Fortran_HAVE_F08_MODULE)
  string(TOUPPER "${GPUWIRE_FORTRAN}" wanted)
  if(NOT wanted STREQUAL "AUTO")
    message(FATAL_ERROR "This MPI has no mpi_f08 module for ${CMAKE_Fortran_COMPILER}. gpuwire's Fortran examples \
and tests use it, but its Fortran module does not: leave GPUWIRE_FORTRAN at AUTO.")
  endif()
  set(GPUWIRE_HAVE_FORTRAN FALSE)
endif()
message(STATUS "gpuwire's programs: CUDA ${GPUWIRE_HAVE_CUDA}, Fortran ${GPUWIRE_HAVE_FORTRAN}")

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_STANDARD 17)

# bin/ finds lib/ by a relative path, so that the two can be copied to another machine.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
# Drops the libmpi_cxx that Open MPI 4 offers and Open MPI 5 lacks.
add_link_options("LINKER:--as-needed")

function(gpuwire_warnings target)
  set(c_flags -Wall -Wextra -Wpedantic -Wshadow)
  set(cuda_flags -Xcompiler=-Wall,-Wextra)
  set(fortran_flags -Wall)
  set(ifx_flags "SHELL:-stand f18" "SHELL:-warn all,noexternals")
  if(GPUWIRE_WERROR)
    list(APPEND c_flags -Werror)
    list(APPEND cuda_flags -Xcompiler=-Werror --Werror=all-warnings)
    list(APPEND fortran_flags -Werror)
    list(APPEND ifx_flags "SHELL:-warn errors,stderrors")
  endif()
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANG_AND_ID:C,GNU,Clang>:${c_flags}>"
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang>:${c_flags}>"
    "$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:${cuda_flags}>"
    "$<$<COMPILE_LANG_AND_ID:Fortran,GNU>:${fortran_flags}>"
    "$<$<COMPILE_LANG_AND_ID:Fortran,IntelLLVM>:${ifx_flags}>")
  # Headers of imported targets count as system headers, which would hide warnings in our own.
  set_target_properties(${target} PROPERTIES NO_SYSTEM_FROM_IMPORTED ON)
  target_include_directories(${target} SYSTEM PRIVATE "$<$<NOT:$<COMPILE_LANGUAGE:Fortran>>:${MPI_C_INCLUDE_DIRS}>")
endfunction()
