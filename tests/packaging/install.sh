#!/usr/bin/env bash
# A moved install is complete, names no folder that it came from, and its gpuwire-check runs.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "$0")/common.sh"

install_and_move
for file in include/gpuwire{.h,_mpi.h,.hpp,.f90} "$LIBDIR"/libgpuwire.so{,.1} share/doc/gpuwire/LICENSE-{MIT,APACHE}; do
  [[ -s $prefix/$file ]] || fail "$file is missing"
done
if grep -r -I -F -e "$work" -e "$SOURCE_DIR/" -e "$BUILD_DIR/" "$prefix"; then
  fail "these lines would not survive a move"
fi
run_with "$prefix/$LIBDIR" "$prefix/bin/gpuwire-check" --bytes 64K

header_version=$(PKG_CONFIG_PATH=$prefix/$LIBDIR/pkgconfig pkg-config --modversion gpuwire)
library_version=$("$prefix/bin/gpuwire-check" --version)
[[ $library_version == *" $header_version" ]] || fail "'$library_version', but the package is $header_version"
