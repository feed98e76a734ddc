# gpuwire-suite alone, for scripts/test-aarch64. The top-level project would need an MPI built for aarch64.
cmake_minimum_required(VERSION 3.20)
project(gpuwire_aarch64 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
find_package(Threads REQUIRED)
add_subdirectory(../.. gpuwire)

function(gpuwire_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Werror)
endfunction()

# The suite's folder also declares MPI programs, which are not built here.
add_library(MPI::MPI_C INTERFACE IMPORTED)
function(gpuwire_add_mpi_test)
endfunction()
add_subdirectory(../suite suite EXCLUDE_FROM_ALL)

target_sources(gpuwire-suite PRIVATE spawn_under_qemu.c)
target_link_options(gpuwire-suite PRIVATE "LINKER:--wrap=posix_spawn")
