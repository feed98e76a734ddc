#!/usr/bin/env bash
# A release's examples pass that release's own tests on LIBRARY: built against its headers, then against today's.
# usage: run-examples.sh SOURCE_DIR COMMIT LIBRARY CMAKE_OPTION...
set -euo pipefail
source_dir=$(realpath "$1") commit=$2 library=$(realpath "$3")
shift 3

if ! git -C "$source_dir" cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "skipped: git has no commit $commit here, as in a source archive or a shallow clone"
  exit 77
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir release
git -C "$source_dir" archive "$commit" | tar -x -C release

build_and_run() {
  echo "== The examples of $commit, built against $1"
  cmake --build build --clean-first
  # LD_LIBRARY_PATH could put an installed gpuwire in the place of the one under test.
  cmp "$library" "$(ldd build/bin/ring | sed -n 's/.*libgpuwire\.so.* => \(.*\) (0x.*/\1/p')"
  # create_mpi is no example: it expects bytes past that release's gpuwire_config to be refused, and the struct grows.
  ctest --test-dir build --output-on-failure --no-tests=error --exclude-regex create_mpi
}

# No warnings as errors: a later release may deprecate a call. Light optimisation is quickest, build and run together.
cmake -S release -B build -DGPUWIRE_PREBUILT_LIBRARY="$library" -DGPUWIRE_BUILD_{TOOLS,BENCH,TESTS}=OFF \
  -DGPUWIRE_CUDA=OFF -DCMAKE_BUILD_TYPE=None -DCMAKE_{C,CXX}_FLAGS=-O1 "$@"
build_and_run "their own headers"

rm -r release/include
cp -r "$source_dir/include" release
build_and_run "today's headers"
