#!/usr/bin/env bash
# Stands in for rsh: runs a command in a host of cluster.sh, under that host's name and with its own interfaces in /sys.
# usage: remote-shell.sh HOST COMMAND...
exec ip netns exec "$1" unshare --uts sh -c "hostname $1 && ${*:2}"
