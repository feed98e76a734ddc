#!/usr/bin/env bash
# The source archive builds and installs with no network and no crates at hand.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$0")/common.sh"

snapshot_repository
make -C repository dist
tar -x -f repository/dist/gpuwire-*.tar.gz
rm -rf repository

# A network namespace with only loopback, where one may be made; cargo is told to stay offline either way.
offline=(env CARGO_HOME="$work/no-crates" CARGO_NET_OFFLINE=true CARGO_PROFILE_DEV_DEBUG=0 CARGO_INCREMENTAL=0)
export GPUWIRE_NO_INSTALL=1
# shellcheck disable=SC2016
isolated=(unshare --net sh -c 'ip link set lo up && exec "$@"' -)
if "${isolated[@]}" true 2>/dev/null; then offline+=("${isolated[@]}"); fi
"${offline[@]}" make -C gpuwire-*/ install PREFIX="$work/prefix" \
  CMAKE_FLAGS="-DGPUWIRE_CARGO_PROFILE=dev -DCMAKE_BUILD_TYPE=None -DCMAKE_INSTALL_LIBDIR=lib \
    -DGPUWIRE_CUDA=OFF -DGPUWIRE_FORTRAN=OFF -DMPI_C_COMPILER=$MPICC -DMPI_CXX_COMPILER=$MPICXX"
rm -rf gpuwire-*/
run_with prefix/lib prefix/bin/gpuwire-check --bytes 64K
