#!/usr/bin/env bash
# Each header compiles alone and without warnings, under stricter flags than most users choose.
# usage: check-headers.sh C_COMPILER CXX_COMPILER SOURCE_DIR MPI_FLAG...
set -euo pipefail
cc=$1 cxx=$2 root=$3
shift 3
if ! command -v "$cc" "$cxx"; then
  echo "skipped: $cc is not installed"
  exit 77
fi

strict=(-fsyntax-only -Werror -Wall -Wextra -pedantic-errors -Wshadow -Wconversion -Wsign-conversion -Wcast-qual -Wundef
  -I"$root/include" -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX "$@")
strict_c=("$cc" -x c "${strict[@]}" -Wstrict-prototypes -Wmissing-prototypes)
strict_cxx=("$cxx" -x c++ "${strict[@]}" -Wold-style-cast -Wzero-as-null-pointer-constant)

# Twice, to try the include guard.
including() { printf '#include <%s>\n' "$@" "$@"; }

set -x
for header in gpuwire.h gpuwire_mpi.h; do
  including $header | "${strict_c[@]}" -std=c99 -
  including $header | "${strict_cxx[@]}" -std=c++11 -
done
including gpuwire.hpp | "${strict_cxx[@]}" -std=c++20 -
# Templates are checked only when used: this file uses them all.
"${strict_cxx[@]}" -std=c++17 "$root/tests/cxx/exchange.cpp"
for headers in "mpi.h gpuwire.hpp" "gpuwire.hpp gpuwire_mpi.h"; do
  {
    including "${headers% *}" "${headers#* }"
    echo 'int size(MPI_Comm mpi) { return gpuwire::Communicator(mpi).size(); }'
  } | "${strict_cxx[@]}" -std=c++17 -
done
