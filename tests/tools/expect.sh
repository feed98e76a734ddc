#!/usr/bin/env bash
# The command ends with this status, and its output matches each pattern.
# usage: expect.sh STATUS PATTERN... -- COMMAND...
set -euo pipefail
wanted=$1
shift
patterns=()
while [[ $1 != -- ]]; do
  patterns+=("$1")
  shift
done
shift

status=0
output=$("$@" 2>&1) || status=$?
echo "$output"
if ((status != wanted)); then
  echo "expected exit status $wanted, not $status"
  exit 1
fi
for pattern in "${patterns[@]}"; do
  if ! grep -q -E -- "$pattern" <<<"$output"; then
    echo "expected a line that matches: $pattern"
    exit 1
  fi
done
