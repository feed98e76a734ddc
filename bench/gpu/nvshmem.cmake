# The benchmark's NVSHMEM peer: a module beside libgpuwire, built only where NVSHMEM is named.

set(GPUWIRE_NVSHMEM "$ENV{NVSHMEM_HOME}" CACHE PATH "NVSHMEM 3's folder, for the benchmark; by default NVSHMEM_HOME")
if(NOT GPUWIRE_NVSHMEM)
  return()
endif()

# NVIDIA's wheel has no CMake package, and no libnvshmem_host.so without the version.
foreach(file include/nvshmem.h lib/libnvshmem_device.a lib/libnvshmem_host.so.3)
  if(NOT EXISTS "${GPUWIRE_NVSHMEM}/${file}")
    message(FATAL_ERROR "GPUWIRE_NVSHMEM names ${GPUWIRE_NVSHMEM}, which has no ${file}. Set it to \"\" to go without.")
  endif()
endforeach()

add_library(gpuwire-bench-nvshmem MODULE gpu/nvshmem_module.cu)
target_include_directories(gpuwire-bench-nvshmem SYSTEM PRIVATE "${GPUWIRE_NVSHMEM}/include")
target_link_libraries(gpuwire-bench-nvshmem PRIVATE
  "${GPUWIRE_NVSHMEM}/lib/libnvshmem_device.a" "${GPUWIRE_NVSHMEM}/lib/libnvshmem_host.so.3")
target_link_options(gpuwire-bench-nvshmem PRIVATE "$<HOST_LINK:LINKER:--no-undefined>")
set_target_properties(gpuwire-bench-nvshmem PROPERTIES
  CUDA_SEPARABLE_COMPILATION ON LIBRARY_OUTPUT_DIRECTORY "${GPUWIRE_LIBRARY_DIR}")
gpuwire_warnings(gpuwire-bench-nvshmem)
add_dependencies(gpuwire-bench-cuda gpuwire-bench-nvshmem)
