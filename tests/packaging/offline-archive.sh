#!/usr/bin/env bash
# The source archive builds and installs with no network and no crates at hand.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$0")/common.sh"

snapshot_repository
make -C repository dist
tar -x -f repository/dist/gpuwire-*.tar.gz
rm -rf repository

# An empty network namespace, where one may be made; cargo is told to stay offline either way.
offline=(env CARGO_HOME="$work/no-crates" CARGO_NET_OFFLINE=true GPUWIRE_NO_INSTALL=1)
if unshare --net true 2>/dev/null; then offline+=(unshare --net); fi
"${offline[@]}" make -C gpuwire-*/ install PREFIX="$work/prefix" \
  CMAKE_FLAGS="-DGPUWIRE_CARGO_PROFILE=dev -DCMAKE_BUILD_TYPE=None -DCMAKE_INSTALL_LIBDIR=lib \
    -DGPUWIRE_CUDA=OFF -DGPUWIRE_FORTRAN=OFF -DMPI_C_COMPILER=$MPICC -DMPI_CXX_COMPILER=$MPICXX"
rm -rf gpuwire-*/
run_with prefix/lib prefix/bin/gpuwire-check --bytes 64K
