# Defines gpuwire::gpuwire: the library that cargo builds, under its three usual names in <build>/lib.

set(GPUWIRE_LIBRARY_DIR "${PROJECT_BINARY_DIR}/lib")
set(GPUWIRE_SONAME "libgpuwire.so.${PROJECT_VERSION_MAJOR}")
set(GPUWIRE_LIBRARY_NAME "libgpuwire.so.${PROJECT_VERSION}")
set(GPUWIRE_LIBRARY_FILE "${GPUWIRE_LIBRARY_DIR}/${GPUWIRE_LIBRARY_NAME}")

function(_gpuwire_find_cargo)
  set(oldest_rust 1.88)
  set(remedy "gpuwire needs Rust ${oldest_rust} or later: install it with rustup (https://rustup.rs), \
or name a built library with -DGPUWIRE_PREBUILT_LIBRARY=<file>.")
  find_program(GPUWIRE_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin" DOC "Rust's cargo")
  if(NOT GPUWIRE_CARGO)
    message(FATAL_ERROR "cargo was not found. ${remedy}")
  endif()
  set(cargo "${GPUWIRE_CARGO}")
  execute_process(COMMAND "${cargo}" --version OUTPUT_VARIABLE said ERROR_VARIABLE said)
  string(REGEX MATCH "^cargo ([0-9.]+)" _ "${said}")
  if(NOT CMAKE_MATCH_1 OR CMAKE_MATCH_1 VERSION_LESS oldest_rust)
    # Forget it, so that the next run finds the one that the user is about to install.
    unset(GPUWIRE_CARGO CACHE)
    message(FATAL_ERROR "${cargo} --version says: ${said}${remedy}")
  endif()
endfunction()

if(GPUWIRE_PREBUILT_LIBRARY)
  if(NOT EXISTS "${GPUWIRE_PREBUILT_LIBRARY}")
    message(FATAL_ERROR "GPUWIRE_PREBUILT_LIBRARY names ${GPUWIRE_PREBUILT_LIBRARY}, which does not exist.")
  endif()
  set(built_library "${GPUWIRE_PREBUILT_LIBRARY}")
  set(run_cargo "")
else()
  _gpuwire_find_cargo()
  string(REGEX REPLACE "^dev$" "debug" profile_dir "${GPUWIRE_CARGO_PROFILE}")
  set(built_library "${GPUWIRE_CARGO_TARGET_DIR}/${profile_dir}/libgpuwire.so")
  # make names its job server in MAKEFLAGS without handing it over, which cargo would warn about.
  set(run_cargo COMMAND "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS --unset=MFLAGS
    "${GPUWIRE_CARGO}" build --lib --locked --profile "${GPUWIRE_CARGO_PROFILE}"
    --target-dir "${GPUWIRE_CARGO_TARGET_DIR}")
endif()

file(MAKE_DIRECTORY "${GPUWIRE_LIBRARY_DIR}")
# Always runs: cargo knows best what is out of date, and an unchanged library relinks nothing.
add_custom_target(gpuwire_library ALL
  ${run_cargo}
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built_library}" "${GPUWIRE_LIBRARY_FILE}"
  COMMAND "${CMAKE_COMMAND}" -E create_symlink "${GPUWIRE_LIBRARY_NAME}" "${GPUWIRE_LIBRARY_DIR}/${GPUWIRE_SONAME}"
  COMMAND "${CMAKE_COMMAND}" -E create_symlink "${GPUWIRE_SONAME}" "${GPUWIRE_LIBRARY_DIR}/libgpuwire.so"
  BYPRODUCTS "${GPUWIRE_LIBRARY_FILE}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

add_library(gpuwire::gpuwire SHARED IMPORTED GLOBAL)
add_dependencies(gpuwire::gpuwire gpuwire_library)
set_target_properties(gpuwire::gpuwire PROPERTIES
  IMPORTED_LOCATION "${GPUWIRE_LIBRARY_FILE}"
  IMPORTED_SONAME "${GPUWIRE_SONAME}"
  INTERFACE_INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include")
