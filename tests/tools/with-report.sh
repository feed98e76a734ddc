#!/usr/bin/env bash
# Runs a command whose rank 0 has `--report report.txt`, then prints that file with "report: " before each line.
# usage: with-report.sh COMMAND...
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
status=0
"$@" || status=$?
sed 's/^/report: /' report.txt
exit $status
