#!/usr/bin/env bash
# usage: fetch-content.sh LANGUAGE
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$0")/common.sh"

snapshot_repository
# Running cargo is slow, and the same for every language: one does it, unoptimised.
library=-DGPUWIRE_PREBUILT_LIBRARY=$BUILD_DIR/lib/libgpuwire.so
if [[ $1 == C ]]; then library=-DGPUWIRE_CARGO_PROFILE=dev; fi
export CARGO_PROFILE_DEV_DEBUG=0 CARGO_INCREMENTAL=0
build_consumer "$1" -DREPOSITORY="file://$work/repository" "$library"
run_with build/_deps/gpuwire-build/lib build/program

changed=$(git -C build/_deps/gpuwire-src status --porcelain --ignored)
[[ -z $changed ]] || fail "the build wrote into the source tree: $changed"
