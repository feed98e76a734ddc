#!/usr/bin/env bash
# Passes if the job does, and gpuwire prints just one line: the warning of a fallback, with a cause that matches CAUSE.
# If GPUWIRE_TRACE is set, it names a file in a new folder, and the job must leave its exchanges there.
# usage: expect-warning.sh CAUSE COMMAND...
set -u
fail() {
  echo "FAILED: $*"
  exit 1
}

if [[ -v GPUWIRE_TRACE ]]; then
  traces=$(mktemp -d)
  trap 'rm -r "$traces"' EXIT
  export GPUWIRE_TRACE=$traces/$GPUWIRE_TRACE
fi
output=$("${@:2}" 2>&1)
status=$?
printf '%s\n' "$output"
((status == 0)) || fail "the exit status is $status"
# The program names its cases, and a trace ends with each rank's summary.
lines=$(grep -Evc '^case |^gpuwire: rank .* posts, ' <<<"$output")
((lines == 1)) || fail "gpuwire printed $lines lines"
grep -Eq "warning: falling back on the mpi transport.*NCCL could not start: .*$1" <<<"$output" ||
  fail "no warning gives the cause $1"
if [[ -v GPUWIRE_TRACE ]]; then
  python3 -m json.tool "$GPUWIRE_TRACE" >"$traces/parsed" || fail "the trace is not JSON"
  grep -q '"post' "$traces/parsed" || fail "the trace has no post"
fi
