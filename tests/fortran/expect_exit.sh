#!/bin/sh
# Usage: expect_exit.sh STATUS PATTERN COMMAND...
# Passes if the command exits with STATUS and its output, joined into one line, matches the extended regex PATTERN.
expected=$1 pattern=$2
shift 2
# shellcheck disable=SC3045 # dash, bash and busybox all have -c
ulimit -c 0
output=$("$@" 2>&1)
status=$?
printf '%s\n' "$output"
if [ "$status" -ne "$expected" ]; then
  echo "FAILED: the exit status is $status, not $expected"
  exit 1
fi
if ! printf '%s' "$output" | tr '\n' ' ' | grep -Eq -- "$pattern"; then
  echo "FAILED: the output does not match $pattern"
  exit 1
fi
