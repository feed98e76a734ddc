#!/bin/sh
# Usage: check_refused.sh GFORTRAN MODULE_DIR SOURCE
# Passes if the lines with errors are just those that end in "! refused".
output=$("$1" -fsyntax-only -fmax-errors=0 -fdiagnostics-plain-output "-I$2" "$3" 2>&1)
found=$(printf '%s\n' "$output" | sed -n 's/^.*\.f90:\([0-9]*\):.* Error: .*/\1/p' | sort -nu)
marked=$(grep -n '! refused$' "$3" | cut -d: -f1)
printf '%s\n' "$output"
if [ -z "$marked" ] || [ "$found" != "$marked" ]; then
  printf 'FAILED: expected errors on lines\n%s\nbut found them on\n%s\n' "$marked" "$found"
  exit 1
fi
