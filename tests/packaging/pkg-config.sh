#!/usr/bin/env bash
# usage: pkg-config.sh LANGUAGE
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$0")/common.sh"

install_and_move
copy_program "$1"
export PKG_CONFIG_PATH=$prefix/$LIBDIR/pkgconfig
case $1 in
  C) compile=("$MPICC" -std=c99) ;;
  CXX) compile=("$MPICXX" -std=c++17) ;;
  Fortran) compile=("$MPIFC" "$(pkg-config --variable=fortran_source gpuwire)") ;;
esac
read -r -a flags < <(pkg-config --cflags --libs gpuwire)
"${compile[@]}" "$source_file" "${flags[@]}" -Wl,-rpath,"$(pkg-config --variable=libdir gpuwire)" -o program
run_with "$prefix/$LIBDIR" ./program
