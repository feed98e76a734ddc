#!/usr/bin/env bash
# usage: pkg-config.sh LANGUAGE
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$0")/common.sh"

install_and_move
copy_program "$1"
export PKG_CONFIG_PATH=$prefix/$LIBDIR/pkgconfig

# The very commands of the manual.
if [[ $1 == Fortran ]]; then
  hide_mpi_f08
  mv "$source_file" solver.f90
  # shellcheck disable=SC2317  # The manual's line calls it.
  mpifort() { command "$MPIFC" "$@"; }
  eval "$(sed -n '/^libdir=/,/^mpifort /p' "$SOURCE_DIR/docs/fortran.md")"
  run_with "$prefix/$LIBDIR" ./solver
  exit
fi

case $1 in
  C) compile=("$MPICC" -std=c99) ;;
  CXX) compile=("$MPICXX" -std=c++17) ;;
esac
read -r -a flags < <(pkg-config --cflags --libs gpuwire)
"${compile[@]}" "$source_file" "${flags[@]}" -Wl,-rpath,"$(pkg-config --variable=libdir gpuwire)" -o program
run_with "$prefix/$LIBDIR" ./program
