#!/usr/bin/env bash
# usage: fetch-content.sh LANGUAGE
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$0")/common.sh"

snapshot_repository
# The three languages share one unoptimised build of the crates that gpuwire depends on.
build_consumer "$1" -DREPOSITORY="file://$work/repository" \
  -DGPUWIRE_CARGO_PROFILE=dev -DGPUWIRE_CARGO_TARGET_DIR="$BUILD_DIR/tests/packaging/cargo"
run_with build/_deps/gpuwire-build/lib build/program

changed=$(git -C build/_deps/gpuwire-src status --porcelain --ignored)
[[ -z $changed ]] || fail "the build wrote into the source tree: $changed"
