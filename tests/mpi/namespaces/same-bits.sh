#!/usr/bin/env bash
# A program prints the same on three hosts as on one, but for the transport's name.
# usage: same-bits.sh MPIEXEC PROGRAM ARGUMENT...
# shellcheck source=tests/mpi/namespaces/cluster.sh
source "$(dirname "$0")/cluster.sh"

[[ $("$1" --version 2>&1) != *HYDRA* ]] || skip "over UCX's TCP, MPICH often hangs in MPI_Finalize"

"$1" -n 6 "${@:2}" | sed '1s/over host$/over mpi/' >$work/one-host
GPUWIRE_LOG=info on_cluster "$@" >$work/three-hosts 2>$work/log || fail "$(cat $work/log)"
cat $work/log $work/three-hosts
for host in 1 2 3; do
  [[ $(grep -c "host host$host, .*shm on this host, mpi to others" $work/log) == "$host" ]] ||
    fail "host$host does not have $host ranks on the mpi transport"
done
diff $work/one-host $work/three-hosts || fail "one host gives other results"
