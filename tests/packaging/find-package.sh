#!/usr/bin/env bash
# usage: find-package.sh LANGUAGE
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$0")/common.sh"

install_and_move
if [[ $1 == Fortran ]]; then hide_mpi_f08; fi
build_consumer "$1" -DCMAKE_PREFIX_PATH="$prefix"
run_with "$prefix/$LIBDIR" build/program
