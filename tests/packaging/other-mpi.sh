#!/usr/bin/env bash
# The examples pass with the MPI that this build does not use, against the very same libgpuwire.so.
# That build then serves to check `make demo`.
# usage: other-mpi.sh mpich|openmpi FORTRAN
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$0")/common.sh"

mpi=$1 fortran=$2
command -v "mpiexec.$mpi" || skip "mpiexec.$mpi is not installed"
cmake -S "$SOURCE_DIR" -B build -DMPI_EXECUTABLE_SUFFIX=".$mpi" -DGPUWIRE_BUILD_{TOOLS,BENCH,TESTS}=OFF \
  -DCMAKE_BUILD_TYPE=None -DCMAKE_{C,CXX}_FLAGS=-O1 -DGPUWIRE_CUDA=OFF -DGPUWIRE_FORTRAN="$fortran" \
  -DGPUWIRE_PREBUILT_LIBRARY="$BUILD_DIR/lib/libgpuwire.so"
cmake --build build --parallel 2

cmp build/lib/libgpuwire.so "$BUILD_DIR/lib/libgpuwire.so"
mpi_of() { ldd "$1/bin/ring" | grep -o '/.*/libmpi[^ ]*'; }
[[ $(mpi_of build) != "$(mpi_of "$BUILD_DIR")" ]] || fail "both builds use $(mpi_of build)"
ctest --test-dir build --output-on-failure --no-tests=error

GPUWIRE_NO_INSTALL=1 make --no-print-directory -C "$SOURCE_DIR" demo BUILD="$work/build" RANKS=2 CELLS=24 2>&1 |
  tee demo.txt
[[ -s build/heat3d.png ]] || fail "make demo drew no picture"
! grep -E 'Entering directory|Built target|^-- ' demo.txt || fail "make demo shows the build, not the run"
