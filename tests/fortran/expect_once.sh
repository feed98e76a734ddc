#!/usr/bin/env bash
# Usage: expect_once.sh STATUS PATTERN... -- COMMAND...
# Passes if the command exits with STATUS, exactly one line of its output matches each extended regex PATTERN, and
# there is no backtrace.
expected=$1 patterns=()
shift
while [[ $1 != -- ]]; do
  patterns+=("$1")
  shift
done
output=$(GFORTRAN_ERROR_BACKTRACE=1 FORT_BUFFERED=true "${@:2}" 2>&1)
status=$?
printf '%s\n' "$output"

fail() {
  echo "FAILED: $*"
  exit 1
}
# Hydra kills the ranks that are slower to exit, and then mixes their signal into its own status.
if ((expected != 0 && status != 0)) && grep -q "KILLED BY SIGNAL: 9" <<<"$output"; then
  status=$expected
fi
((status == expected)) || fail "the exit status is $status, not $expected"
! grep -Eiq backtrace <<<"$output" || fail "a rank printed a backtrace"
for pattern in "${patterns[@]}"; do
  lines=$(grep -Ec -- "$pattern" <<<"$output")
  ((lines == 1)) || fail "$lines lines match $pattern"
done
