#!/usr/bin/env bash
# usage: fetch-content.sh LANGUAGE
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$0")/common.sh"

snapshot_repository
# Running cargo is slow, so offline-archive.sh alone does that, also from a consumer's build.
build_consumer "$1" -DREPOSITORY="file://$work/repository" -DGPUWIRE_PREBUILT_LIBRARY="$BUILD_DIR/lib/libgpuwire.so"
run_with build/_deps/gpuwire-build/lib build/program

changed=$(git -C build/_deps/gpuwire-src status --porcelain --ignored)
[[ -z $changed ]] || fail "the build wrote into the source tree: $changed"
