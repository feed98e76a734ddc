# Defines gpuwire::fortran from the module's source in `source_dir`, if the project has enabled Fortran.
# A compiled module suits one compiler and one MPI only, so this one is compiled in the build that uses it.
function(_gpuwire_add_fortran_target source_dir)
  if(TARGET gpuwire::fortran OR NOT CMAKE_Fortran_COMPILER_LOADED)
    return()
  endif()
  if(NOT TARGET MPI::MPI_Fortran)
    find_package(MPI QUIET COMPONENTS Fortran)
  endif()

  set(module_dir "${CMAKE_CURRENT_BINARY_DIR}/gpuwire-modules")
  file(MAKE_DIRECTORY "${module_dir}")
  add_library(gpuwire_fortran STATIC EXCLUDE_FROM_ALL "${source_dir}/gpuwire.f90")
  set_target_properties(gpuwire_fortran PROPERTIES
    Fortran_MODULE_DIRECTORY "${module_dir}"
    Fortran_FORMAT FREE
    POSITION_INDEPENDENT_CODE ON)
  # Ninja compiles a preprocessed copy, which finds the module's include files only through this path.
  target_include_directories(gpuwire_fortran PRIVATE "${source_dir}" INTERFACE "${module_dir}")
  target_link_libraries(gpuwire_fortran PUBLIC gpuwire::gpuwire)
  # Without the target, the compiler may still be an MPI wrapper that knows the way.
  if(TARGET MPI::MPI_Fortran)
    target_link_libraries(gpuwire_fortran PUBLIC MPI::MPI_Fortran)
  endif()

  # Imported rather than an alias, so that the project can export a library that links it.
  add_library(gpuwire::fortran INTERFACE IMPORTED GLOBAL)
  target_link_libraries(gpuwire::fortran INTERFACE gpuwire_fortran)
endfunction()
