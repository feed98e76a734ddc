#!/usr/bin/env bash
# Runs one rank, and plays a launcher's clean-up: when the rank has ended, kills the pids that it printed, in turn.
# usage: clean-up-after.sh PROGRAM ARGUMENT...
set -u
error_stop=3 killed=137

victims=$("$@")
status=$?
for victim in $victims; do
  sleep 0.02
  kill -KILL "$victim"
done
# Those two endings are planned. Passed on, they would start the real launcher's clean-up.
((status == 0 || status == error_stop || status == killed))
