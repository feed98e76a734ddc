#!/usr/bin/env bash
# The source archive builds and installs with no network and no crates at hand. It also serves as a subproject.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$0")/common.sh"

snapshot_repository
make -C repository dist
tar -x -f repository/dist/gpuwire-*.tar.gz
rm -rf repository
sources=$(echo "$work"/gpuwire-*)
find "$sources" | sort >files-before

# A network namespace with only loopback, where one may be made; cargo is told to stay offline either way.
export CARGO_HOME=$work/no-crates CARGO_NET_OFFLINE=true
export CARGO_PROFILE_DEV_DEBUG=0 CARGO_INCREMENTAL=0 GPUWIRE_NO_INSTALL=1
# shellcheck disable=SC2016
isolated=(unshare --net sh -c 'ip link set lo up && exec "$@"' -)
"${isolated[@]}" true 2>/dev/null || isolated=(env)
"${isolated[@]}" make -C "$sources" install BUILD="$work/own-build" PREFIX="$work/prefix" \
  CMAKE_FLAGS="-DGPUWIRE_CARGO_PROFILE=dev -DCMAKE_BUILD_TYPE=None -DCMAKE_INSTALL_LIBDIR=lib \
    -DGPUWIRE_CUDA=OFF -DGPUWIRE_FORTRAN=OFF -DMPI_C_COMPILER=$MPICC -DMPI_CXX_COMPILER=$MPICXX"

build_consumer C -DREPOSITORY=unused -DFETCHCONTENT_SOURCE_DIR_GPUWIRE="$sources" -DGPUWIRE_CARGO_PROFILE=dev \
  -DGPUWIRE_CARGO_TARGET_DIR="$work/own-build/cargo"
run_with build/_deps/gpuwire-build/lib build/program
find "$sources" | sort | diff files-before - || fail "a build wrote into the source tree"

rm -rf "$sources" own-build
run_with prefix/lib prefix/bin/gpuwire-check --bytes 64K
