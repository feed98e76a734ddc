#!/usr/bin/env bash
# Every rank hears of a broken network in time:
#   cut          the third host's link goes down in the middle of the exchanges
#   unreachable  MPI works, but gpuwire is given an interface that leads nowhere
# usage: broken-network.sh cut|unreachable MPIEXEC MPI_CASES
# shellcheck source=tests/mpi/namespaces/cluster.sh
source "$(dirname "$0")/cluster.sh"

timeout_s=2 slack_s=5 startup_s=30
export GPUWIRE_TIMEOUT_S=$timeout_s

# await_ranks PATTERN SECONDS
await_ranks() {
  local deadline=$((SECONDS + $2))
  until [[ $(grep -c "$1" $work/output) == 6 ]]; do
    ((SECONDS <= deadline)) || fail "not every rank said '$1' within $2 s: $(cat $work/output)"
    sleep 0.05
  done
}

# expect_from RANKS PATTERN
expect_from() {
  ! grep "^rank [$1] got" $work/output | grep -Ev "$2" || fail "those lines do not match $2"
}

[[ $1 == cut ]] || export GPUWIRE_SOCKET_IFNAME=island
touch $work/output
on_cluster "$2" "$3" single mpi-as-launched until_failure &>>$work/output &

if [[ $1 == cut ]]; then
  await_ranks '^rank . is running' $startup_s
  ip link set fabric3 down
  await_ranks '^rank . got' $((timeout_s + 1 + slack_s))
  cat $work/output
  expect_from 012 'GPUWIRE_ERR_(PEER|TIMEOUT), blaming [345]:'
  expect_from 345 'GPUWIRE_ERR_(PEER|TIMEOUT), blaming [012]:'
else
  await_ranks '^rank . got' $startup_s
  cat $work/output
  expect_from 0-5 'gpuwire_create.*set GPUWIRE_SOCKET_IFNAME'
fi
