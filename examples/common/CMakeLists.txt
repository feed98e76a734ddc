# What the examples share, with each other and with the benchmark.

add_library(example_common INTERFACE)
target_include_directories(example_common INTERFACE .)
target_link_libraries(example_common INTERFACE gpuwire::gpuwire MPI::MPI_C)
# Open MPI and MPICH both drag in their removed C++ bindings unless told not to.
target_compile_definitions(example_common INTERFACE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)

add_library(backend_cpu STATIC backend_cpu.cpp graph_cpu.cpp)
target_link_libraries(backend_cpu PUBLIC example_common)
gpuwire_warnings(backend_cpu)

if(GPUWIRE_HAVE_CUDA)
  add_library(backend_cuda STATIC backend_cuda.cu graph_cuda.cu while_graph_cuda.cu)
  target_link_libraries(backend_cuda PUBLIC example_common)
  gpuwire_warnings(backend_cuda)
endif()

# Adds a C++ source to `target` as CUDA. The LANGUAGE property would also apply to the source's CPU build.
function(add_source_as_cuda target source)
  get_filename_component(name "${source}" NAME_WE)
  set(wrapper "${CMAKE_CURRENT_BINARY_DIR}/${name}.cu")
  file(CONFIGURE OUTPUT "${wrapper}" CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/${source}\"\n" @ONLY)
  target_sources(${target} PRIVATE "${wrapper}")
endfunction()
