# shellcheck shell=bash
# Sourcing this moves the script into namespaces of its own, with three hosts of 1, 2 and 3 ranks. They end with it,
# and so does every process. It exits with 77 where that is not permitted.
#
# Each host has three interfaces:
#   admin   reaches the launcher
#   fabric  reaches the other hosts
#   island  reaches nothing, like a container runtime's bridge
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")

skip() {
  echo "skipped: $*"
  exit 77
}

fail() {
  echo "FAILED: $*"
  exit 1
}

if [[ ! -v GPUWIRE_TEST_IS_UNSHARED ]]; then
  isolate=(unshare --map-root-user --net --mount --ipc --pid --mount-proc --kill-child)
  "${isolate[@]}" bash -ec 'mount -t tmpfs run /run; ip netns add probe; ip link add name hub type bridge
    ip link add name port type veth peer name end netns probe' || skip "network namespaces cannot be made here"
  GPUWIRE_TEST_IS_UNSHARED=1 exec "${isolate[@]}" "$0" "$@"
fi

mount -t tmpfs run /run
work=/run/work
mkdir $work
export TMPDIR=$work
ip link set lo up

# connect HOST_NUMBER INTERFACE SUBNET
connect() {
  ip link add name "$2$1" type veth peer name "$2" netns "host$1"
  ip link set "$2$1" up
  ip -n "host$1" address add "$3.$1/24" dev "$2"
  ip -n "host$1" link set "$2" up
}

for network in admin fabric; do
  ip link add name $network type bridge
  ip link set $network up
done
ip address add 10.1.0.254/24 dev admin
cp /etc/hosts $work/hosts
for host in 1 2 3; do
  ip netns add host$host
  ip -n host$host link set lo up
  connect $host admin 10.1.0
  connect $host fabric 10.2.0
  connect $host island 10.3.0
  ip link set admin$host master admin
  ip link set fabric$host master fabric
  echo "10.1.0.$host host$host" >>$work/hosts
done
echo "10.1.0.254 $(uname -n)" >>$work/hosts
mount --bind $work/hosts /etc/hosts

# An interface counts as running only once the kernel has noticed its carrier.
for host in 1 2 3; do
  while ip -n host$host -oneline link show type veth | grep -qv 'state UP'; do sleep 0.02; done
done

# on_cluster MPIEXEC PROGRAM ARGUMENT...
on_cluster() {
  local -x GPUWIRE_SOCKET_IFNAME=${GPUWIRE_SOCKET_IFNAME:-fabric}
  local hosts=host1:1,host2:2,host3:3
  case $("$1" --version 2>&1) in
    *HYDRA*)
      UCX_TLS=self,tcp UCX_NET_DEVICES=fabric HYDRA_IFACE=admin \
        "$1" -launcher rsh -launcher-exec "$here/remote-shell.sh" -localhost 10.1.0.254 -hosts $hosts -n 6 "${@:2}"
      ;;
    *OpenRTE* | *'Open MPI'*)
      OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=fabric OMPI_MCA_oob_tcp_if_include=admin \
        "$1" --mca plm_rsh_agent "$here/remote-shell.sh" --mca plm_rsh_no_tree_spawn 1 --host $hosts -n 6 "${@:2}"
      ;;
    *) skip "$1 is neither Open MPI's launcher nor MPICH's" ;;
  esac
}
