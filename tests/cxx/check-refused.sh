#!/usr/bin/env bash
# usage: check-refused.sh COMPILER INCLUDE_DIR SOURCE
set -euo pipefail
compiler=$1 include=$2 source=$3

flags=(-std=c++17 -fsyntax-only)
# Clang would stop at the twentieth error.
if [[ $("$compiler" --version) == *clang* ]]; then flags+=(-ferror-limit=0); fi
errors=$("$compiler" "${flags[@]}" -I"$include" "$source" 2>&1 | grep 'error' || true)
expectations=$(sed -n 's|.*// refused: ||p' "$source" | sort | uniq -c)
while read -r wanted words; do
  found=$(grep -c -F -- "$words" <<<"$errors" || true)
  if ((found != wanted)); then
    printf 'expected %s errors with "%s", but found %s in:\n%s\n' "$wanted" "$words" "$found" "$errors"
    exit 1
  fi
done <<<"$expectations"
