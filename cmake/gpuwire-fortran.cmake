# Defines gpuwire::fortran from the module's source in `source_dir`, if the project has enabled Fortran.
# Compiled modules suit one compiler and one MPI only, so this one is compiled in the build that uses it.
function(_gpuwire_add_fortran_target source_dir)
  if(TARGET gpuwire::fortran OR NOT CMAKE_Fortran_COMPILER_LOADED OR NOT EXISTS "${source_dir}/gpuwire.f90")
    return()
  endif()
  if(NOT TARGET MPI::MPI_Fortran)
    find_package(MPI QUIET COMPONENTS Fortran)
  endif()

  set(module_dir "${CMAKE_CURRENT_BINARY_DIR}/gpuwire-modules")
  file(MAKE_DIRECTORY "${module_dir}")
  add_library(gpuwire_fortran STATIC EXCLUDE_FROM_ALL "${source_dir}/gpuwire.f90")
  add_library(gpuwire::fortran ALIAS gpuwire_fortran)
  set_target_properties(gpuwire_fortran PROPERTIES
    Fortran_MODULE_DIRECTORY "${module_dir}"
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(gpuwire_fortran INTERFACE "${module_dir}")
  target_link_libraries(gpuwire_fortran PUBLIC gpuwire::gpuwire)
  # Without the target, the compiler may still be an MPI wrapper that knows the way.
  if(TARGET MPI::MPI_Fortran)
    target_link_libraries(gpuwire_fortran PUBLIC MPI::MPI_Fortran)
  endif()
endfunction()
