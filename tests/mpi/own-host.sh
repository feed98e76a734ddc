#!/bin/sh
# Runs one rank as a host of its own.
# usage: own-host.sh PROGRAM ARGUMENT...
GPUWIRE_HOST_ID=host-$$ exec "$@"
