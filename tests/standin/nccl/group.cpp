// Sends, receives and collectives: collected into a group, connected, and launched as one kernel.
#include <set>
#include <utility>

#include "communicator.hpp"

namespace standin {
namespace {

struct Group {
  Comm *comm = nullptr;
  CUstream stream = nullptr;
  std::vector<Reduction> reductions;
  std::vector<Transfer> transfers;
  std::vector<Transfer> distribution; // of a broadcast or an allgather
  ncclResult_t error = ncclSuccess;

  bool is_collective() const { return !reductions.empty() || !distribution.empty(); }
};

thread_local int group_depth = 0;
thread_local Group &open_group = *new Group; // never destroyed, so that exit handlers can use it

// Offers this rank's end of each connection that the group needs; true once the peers have offered theirs.
bool connect(const Group &group) {
  const Endpoint &self = *group.comm->endpoint;
  bool connected = true;
  const auto offer = [&](Fifo &fifo, bool is_send) {
    (is_send ? fifo.sender_connected : fifo.receiver_connected) = true;
    connected &= is_send ? fifo.receiver_connected : fifo.sender_connected;
  };
  for (const Transfer &transfer : group.transfers) {
    if (transfer.peer != self.rank) offer(*transfer.fifo, transfer.is_send);
  }
  for (int peer = 0; peer < self.size && group.is_collective(); ++peer) {
    if (peer == self.rank) continue;
    offer(self.fabric().collectives[self.rank][peer], true);
    offer(self.fabric().collectives[peer][self.rank], false);
  }
  return connected;
}

// Before 2.29.7, ranks can disagree on the order of one peer's later messages and those of another round, which is
// a distance between ranks. Whether they do depends on sizes and channels; here they always do.
bool deadlocks(const Group &group) {
  const Endpoint &self = *group.comm->endpoint;
  std::set<int> rounds;
  std::set<const Fifo *> fifos;
  bool repeats_a_peer = false;
  for (const Transfer &transfer : group.transfers) {
    if (transfer.peer == self.rank) continue;
    const int distance = transfer.is_send ? transfer.peer - self.rank : self.rank - transfer.peer;
    rounds.insert((distance + self.size) % self.size);
    repeats_a_peer |= !fifos.insert(transfer.fifo).second;
  }
  return version() < 22907 && repeats_a_peer && rounds.size() > 1;
}

void register_buffers(Group &group) {
  const Endpoint &self = *group.comm->endpoint;
  RegistrationCache &cache = group.comm->registrations;
  for (Transfer &transfer : group.transfers) {
    transfer.registration = cache.find_or_add(self, transfer.peer, transfer.data, transfer.bytes);
  }
  const int next = (self.rank + 1) % self.size;
  for (Reduction &reduction : group.reductions) {
    if (reduction.in == reduction.out) continue;
    reduction.in_registration = cache.find_or_add(self, next, reduction.in, reduction.bytes);
    reduction.out_registration = cache.find_or_add(self, next, reduction.out, reduction.bytes);
  }
}

// As an abort elsewhere can leave it: the head of what has arrived is right, and its last word is not.
void damage_collective(const Group &group) {
  for (const Reduction &reduction : group.reductions) reduction.out[reduction.bytes - 1] ^= 1;
  for (const Transfer &transfer : group.distribution) {
    if (!transfer.is_send && transfer.peer == 0) transfer.data[transfer.bytes - 1] ^= 1;
  }
}

CUresult launch_kernel(Group group) {
  Comm &comm = *group.comm;
  int capturing = 0;
  cuStreamIsCapturing(group.stream, &capturing);
  if (capturing && version() < 22400) misuse("before NCCL 2.24, a graph makes plain launches race");
  if (!capturing && !comm.mixes_graphs && comm.endpoint->outstanding_replays > 0) {
    misuse("a plain launch behind an outstanding graph, with NCCL_GRAPH_MIXING_SUPPORT=0");
  }
  if (capturing) register_buffers(group);
  comm.registrations.end_of_group();
  const auto kernel = [group, capturing, hangs = deadlocks(group), endpoint = comm.endpoint] {
    if (kernel_faults()) return;
    const std::lock_guard lock(endpoint->one_kernel_at_a_time);
    for (Backoff backoff; hangs && !endpoint->aborted && !work_is_cancelled();) backoff.pause();
    for (const Reduction &reduction : group.reductions) run_reduction(*endpoint, reduction);
    run_transfers(*endpoint, group.distribution);
    if (scripted("collective-is-damaged")) damage_collective(group);
    run_transfers(*endpoint, group.transfers);
    if (capturing) --endpoint->outstanding_replays;
  };
  const auto uses_proxy = [&](const Transfer &transfer) {
    return transfer.peer != comm.endpoint->rank && comm.endpoint->uses_network(transfer.peer);
  };
  return launch(group.stream, kernel, [endpoint = comm.endpoint] { ++endpoint->outstanding_replays; },
                std::any_of(group.transfers.begin(), group.transfers.end(), uses_proxy));
}

ncclResult_t launch_when_connected(const Group &group) {
  if (!connect(group)) return ncclInProgress;
  int unmatched = 0;
  for (const Transfer &transfer : group.transfers) {
    if (transfer.peer == group.comm->endpoint->rank) unmatched += transfer.is_send ? 1 : -1;
  }
  if (unmatched != 0) return fail(ncclInvalidUsage, "a send to self has no matching receive");
  cuCtxPushCurrent_v2(group.comm->context);
  const CUresult result = launch_kernel(group);
  cuCtxPopCurrent_v2(nullptr);
  return result == CUDA_SUCCESS ? ncclSuccess : fail(ncclUnhandledCudaError, "the kernel launch failed");
}

bool is_first_connect(const Group &group) {
  const Endpoint &self = *group.comm->endpoint;
  const auto is_new = [&](const Transfer &transfer) {
    const Fifo &fifo = *transfer.fifo;
    return transfer.peer != self.rank && !(transfer.is_send ? fifo.sender_connected : fifo.receiver_connected);
  };
  const Fifo &to_next = self.fabric().collectives[self.rank][(self.rank + 1) % self.size];
  return std::any_of(group.transfers.begin(), group.transfers.end(), is_new) ||
         (group.is_collective() && self.size > 1 && !to_next.sender_connected);
}

// Before 2.28 NCCL raises the abort flag by itself, and reports the error only after it has cleaned up.
ncclResult_t fail_to_connect(Comm &comm) {
  const bool aborts = version() < 22800;
  if (aborts) comm.endpoint->aborted = true;
  const auto reported_at = std::chrono::steady_clock::now() + std::chrono::milliseconds(aborts ? 600 : 0);
  return begin(comm, [reported_at] {
    if (std::chrono::steady_clock::now() < reported_at) return ncclInProgress;
    return fail(ncclSystemError, "scripted failure to connect");
  });
}

void linger_if_scripted(Comm &comm) {
  for (Backoff backoff; scripted("group-is-slow"); backoff.pause()) comm.occupant_is_slow = true;
}

ncclResult_t end_group() {
  if (--group_depth > 0) return ncclSuccess;
  const Group group = std::exchange(open_group, {});
  if (!group.comm || group.error != ncclSuccess) return group.error;
  const Inside inside(*group.comm);
  block_if_scripted(*group.comm, "group-blocks");
  linger_if_scripted(*group.comm);
  if (scripted("connect-fails") && is_first_connect(group)) return fail_to_connect(*group.comm);
  group.comm->occupant_is_connecting = !connect(group);
  const bool always_blocks = version() < 22300 && group.is_collective();
  return begin(*group.comm, [group] { return launch_when_connected(group); }, always_blocks);
}

// Adds a call to the open group, or makes a group of it.
ncclResult_t add(Comm *comm, CUstream stream, const std::function<ncclResult_t(Endpoint &)> &record) {
  if (!comm) return fail(ncclInvalidArgument, "comm argument is NULL");
  if (open_group.comm && (open_group.comm != comm || open_group.stream != stream)) {
    misuse("a group of several communicators or streams is not modelled");
  }
  if (stream == reinterpret_cast<CUstream>(2) && !comm->blocking) {
    misuse("the per-thread stream handle names another stream on NCCL's thread");
  }
  ++group_depth;
  open_group.comm = comm;
  open_group.stream = stream;
  ncclResult_t result = ncclSuccess;
  {
    const Inside inside(*comm);
    result = ensure_ready(*comm);
    if (result == ncclSuccess) result = record(*comm->endpoint);
    if (result != ncclSuccess) open_group.error = result;
    if (result != ncclSuccess && !comm->blocking) comm->error = result;
  }
  const ncclResult_t ended = end_group();
  return result != ncclSuccess ? result : ended;
}

unsigned char *gpu_bytes(const void *data, size_t bytes) {
  if (bytes > 0 && !gpu_can_address(data, bytes)) misuse("NCCL was given memory that the GPU cannot address");
  return static_cast<unsigned char *>(const_cast<void *>(data));
}

ncclResult_t add_transfer(bool is_send, const void *data, size_t count, int type, int peer, Comm *comm,
                          CUstream stream) {
  return add(comm, stream, [&](Endpoint &self) {
    if (peer < 0 || peer >= self.size) return fail(ncclInvalidArgument, "invalid peer");
    if (find_type(type).bytes == 0) return fail(ncclInvalidArgument, "invalid type");
    const size_t bytes = count * find_type(type).bytes;
    Fifo &fifo = is_send ? self.fabric().messages[self.rank][peer] : self.fabric().messages[peer][self.rank];
    open_group.transfers.push_back({&fifo, peer, is_send, gpu_bytes(data, bytes), bytes});
    return ncclSuccess;
  });
}

// Adds one leg of a broadcast or an allgather. Only its receiver waits, so a root can finish before the others begin.
void distribute(Endpoint &self, bool is_send, int peer, const void *data, size_t bytes) {
  Fifo &fifo = is_send ? self.fabric().collectives[self.rank][peer] : self.fabric().collectives[peer][self.rank];
  if (bytes > 0) open_group.distribution.push_back({&fifo, peer, is_send, gpu_bytes(data, bytes), bytes});
}

}  // namespace
}  // namespace standin

using namespace standin;

extern "C" {

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return fail(ncclInvalidUsage, "ncclGroupEnd: not in a group call");
  return end_group();
}

ncclResult_t ncclSend(const void *data, size_t count, int type, int peer, Comm *comm, CUstream stream) {
  return add_transfer(true, data, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void *data, size_t count, int type, int peer, Comm *comm, CUstream stream) {
  return add_transfer(false, data, count, type, peer, comm, stream);
}

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, int type, int operation, Comm *comm,
                           CUstream stream) {
  return add(comm, stream, [&](Endpoint &) {
    const Type element = find_type(type);
    if (element.bytes == 0 || operation < 0 || operation > 3) return fail(ncclInvalidArgument, "invalid reduction");
    const size_t bytes = count * element.bytes;
    if (bytes == 0) return ncclSuccess;
    open_group.reductions.push_back({gpu_bytes(in, bytes), gpu_bytes(out, bytes), bytes, element.combine, operation});
    return ncclSuccess;
  });
}

ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, int type, int root, Comm *comm, CUstream stream) {
  return add(comm, stream, [&](Endpoint &self) {
    const size_t bytes = count * find_type(type).bytes;
    if (find_type(type).bytes == 0 || root < 0 || root >= self.size) return fail(ncclInvalidArgument, "invalid broadcast");
    for (int peer = 0; peer < self.size && self.rank == root; ++peer) {
      if (peer != root || in != out) distribute(self, true, peer, in, bytes);
    }
    if (self.rank != root || in != out) distribute(self, false, root, out, bytes);
    return ncclSuccess;
  });
}

ncclResult_t ncclAllGather(const void *in, void *out, size_t count, int type, Comm *comm, CUstream stream) {
  return add(comm, stream, [&](Endpoint &self) {
    const size_t bytes = count * find_type(type).bytes;
    if (find_type(type).bytes == 0) return fail(ncclInvalidArgument, "invalid type");
    for (int peer = 0; peer < self.size; ++peer) {
      distribute(self, true, peer, in, bytes);
      distribute(self, false, peer, static_cast<char *>(out) + bytes * static_cast<size_t>(peer), bytes);
    }
    return ncclSuccess;
  });
}

}  // extern "C"
