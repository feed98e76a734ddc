# shellcheck shell=bash
# Shared by the packaging tests, which work in a folder outside the checkout and the build tree.
# CMakeLists.txt sets SOURCE_DIR, BUILD_DIR, LIBDIR, MPIEXEC, FC, and MPICC, MPICXX and MPIFC.
set -euo pipefail

work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
cd "$work"

skip() {
  echo "skipped: $*"
  exit 77
}

fail() {
  echo "$*"
  exit 1
}

# Installs in one place, and moves the tree to $prefix.
install_and_move() {
  prefix=$work/moved/here
  env -u DESTDIR cmake --install "$BUILD_DIR" --prefix "$work/first"
  mkdir moved
  mv first "$prefix"
}

# copy_program LANGUAGE: sets $source_file to a copy of that language's ring.
copy_program() {
  declare -A rings=([C]=examples/ring.c [CXX]=tests/packaging/ring.cpp [Fortran]=tests/packaging/ring.f90)
  cp "$SOURCE_DIR/${rings[$1]}" .
  source_file=$work/$(basename "${rings[$1]}")
}

# Puts an empty mpi_f08 in the working folder, and in FFLAGS for builds elsewhere, as if the MPI had none.
hide_mpi_f08() {
  printf 'module mpi_f08\nend module\n' >no_mpi_f08.f90
  "$FC" -c no_mpi_f08.f90
  export FFLAGS=-I$work
  printf 'program p\nuse mpi_f08, only: MPI_Comm\nend program\n' >probe.f90
  ! "$MPIFC" -c probe.f90 2>/dev/null || fail "mpi_f08 could not be hidden"
}

# build_consumer LANGUAGE CMAKE_OPTION...: gives build/program.
build_consumer() {
  copy_program "$1"
  cp -r "$SOURCE_DIR/tests/packaging/consumer" .
  cmake -S consumer -B build --no-warn-unused-cli -DLANGUAGE="$1" -DSOURCE="$source_file" \
    -DMPI_C_COMPILER="$MPICC" -DMPI_CXX_COMPILER="$MPICXX" -DMPI_Fortran_COMPILER="$MPIFC" "${@:2}"
  cmake --build build
}

# run_with LIBRARY_DIR PROGRAM ARGUMENT...: the program passes on two ranks, with the library from there.
run_with() {
  local loaded
  loaded=$(ldd "$2" | sed -n 's/.*libgpuwire\.so\.1 => \(.*\) (0x.*/\1/p')
  [[ $loaded -ef $1/libgpuwire.so.1 ]] || fail "$2 loads '$loaded', not the library in $1"
  GPUWIRE_TRANSPORT=host "$MPIEXEC" -n 2 "${@:2}"
}

# Commits the sources as they are now, committed or not, to a new repository in $work/repository.
snapshot_repository() {
  [[ -e $SOURCE_DIR/.git ]] || skip "the sources are not a git checkout"
  mkdir repository
  git -C "$SOURCE_DIR" ls-files -z --cached --others --exclude-standard |
    tar -c -C "$SOURCE_DIR" --ignore-failed-read --null --files-from=- | tar -x -C repository
  local git=(git -C repository -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false)
  "${git[@]}" init --quiet --initial-branch=main
  "${git[@]}" add --all
  "${git[@]}" commit --quiet --no-verify --message=snapshot
}
