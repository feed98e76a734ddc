// A communicator's start and state. No thread is started: what is in progress advances in ncclCommGetAsyncError.
#include "communicator.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <random>
#include <utility>

namespace standin {
namespace {

// NCCL's exit handler stops its RAS thread through a pipe. From a forked child that stops the parent's, which then aborts.
bool open_ras_pipe() {
  static int ends[2];
  static const pid_t owner = getpid();
  const auto stop_ras = [] {
    char word = 0;
    if (getpid() == owner && read(ends[0], &word, 1) == 1) misuse("a forked child has stopped the RAS thread");
    [[maybe_unused]] const ssize_t written = write(ends[1], &word, 1);
  };
  return pipe2(ends, O_NONBLOCK | O_CLOEXEC) == 0 && std::atexit(stop_ras) == 0;
}

std::atomic<const char *> last_error{""};

// Keeps an id's segment alive until its maker uses it. An unused id leaks, as a real one does.
std::mutex ids_lock;
std::map<int, Segment> &unused_ids = *new std::map<int, Segment>;

ncclResult_t meet_members(const Endpoint &self) {
  if (scripted("init-fails")) return fail(ncclSystemError, "scripted failure of init");
  if (scripted("init-stalls")) return ncclInProgress;
  const Member *members = self.fabric().members;
  const bool may_share = version() >= 23003 && nccl_number("NCCL_MULTI_RANK_GPU_ENABLE", 0) == 1;
  for (int rank = 0; rank < self.size; ++rank) {
    const Member &member = members[rank];
    if (!member.arrived) return ncclInProgress;
    if (member.size != self.size) return fail(ncclInvalidUsage, "mismatch in rank count");
    if (member.version != version()) return fail(ncclInvalidUsage, "mismatched NCCL version detected");
    for (int other = 0; other < rank && !may_share; ++other) {
      if (members[other].host == member.host && members[other].bus == member.bus) {
        return fail(ncclInvalidUsage, "duplicate GPU detected");
      }
    }
  }
  return ncclSuccess;
}

void announce(const Comm &comm) {
  Member &member = comm.endpoint->fabric().members[comm.endpoint->rank];
  if (member.arrived) misuse("an NCCL id was used twice for one rank");
  member.pid = getpid();
  member.size = comm.endpoint->size;
  member.version = version();
  member.host = std::hash<std::string>()(nccl_text("NCCL_HOSTID"));
  member.has_gpudirect = setting("STANDIN_GPUDIRECT", 0) != 0;
  cuDeviceGetAttribute(&member.bus, attribute_pci_bus, comm.device);
  member.arrived = !scripted("init-fails");
}

// NCCL works in the primary context, and keeps it alive.
bool adopt_current_context(Comm &comm) {
  CUcontext current = nullptr;
  if (cuCtxGetCurrent(&current) != CUDA_SUCCESS || cuCtxGetDevice(&comm.device) != CUDA_SUCCESS) return false;
  return cuDevicePrimaryCtxRetain(&comm.context, comm.device) == CUDA_SUCCESS && comm.context == current;
}

ncclResult_t finish_split(Comm &parent, Comm **out, bool is_blocking) {
  const Endpoint &self = *parent.endpoint;
  const Member *members = self.fabric().members;
  for (int rank = 0; rank < self.size; ++rank) {
    if (!members[rank].has_split) return ncclInProgress;
    if (members[rank].color != members[self.rank].color) misuse("a split into several parts is not modelled");
  }
  if (is_blocking && !parent.blocking && version() < 22600) {
    misuse("before NCCL 2.26, a thread cannot go on from a non-blocking communicator to a blocking one");
  }
  auto child = std::make_unique<Comm>();
  cuCtxPushCurrent_v2(parent.context);
  const bool is_made = cuEventCreate(&parent.leak_marker, 0) == CUDA_SUCCESS && adopt_current_context(*child);
  cuCtxPopCurrent_v2(nullptr);
  if (!is_made) return fail(ncclUnhandledCudaError, "the split failed");
  child->blocking = is_blocking;
  child->mixes_graphs = parent.mixes_graphs;
  std::swap(child->endpoint, parent.endpoint);
  if (parent.shares_with_children) parent.shared_endpoint = child->endpoint;
  *out = parent.child = child.release();
  return ncclSuccess;
}

}  // namespace

ncclResult_t fail(ncclResult_t error, const char *text) {
  last_error = text;
  return error;
}

ncclResult_t poll(Comm &comm) {
  if (comm.error == ncclSuccess && comm.in_progress) {
    const ncclResult_t result = comm.in_progress();
    if (result == ncclInProgress && !comm.interrupted) return result;
    comm.in_progress = nullptr;
    comm.error = result == ncclInProgress ? fail(ncclInternalError, "aborted") : result;
  }
  if (comm.error != ncclSuccess || comm.child) return comm.error;
  if (scripted("async-error")) comm.error = fail(ncclSystemError, "scripted asynchronous error");
  if (comm.endpoint->lost_a_peer) comm.error = fail(ncclRemoteError, "connection closed by remote peer");
  return comm.error;
}

ncclResult_t begin(Comm &comm, std::function<ncclResult_t()> task, bool always_blocks) {
  comm.in_progress = std::move(task);
  if (!comm.blocking && !always_blocks) return ncclInProgress;
  comm.occupant_is_blocked = true;
  for (Backoff backoff; poll(comm) == ncclInProgress;) backoff.pause();
  return comm.error;
}

void block_if_scripted(Comm &comm, const char *fault) {
  if (!scripted(fault)) return;
  comm.occupant_is_blocked = true;
  never_return();
}

ncclResult_t ensure_ready(Comm &comm) {
  if (comm.child) misuse("work on an NCCL communicator that has been split is not modelled");
  if (comm.error == ncclSuccess && comm.in_progress) {
    comm.error = fail(ncclInvalidArgument, "communicator used before the previous operation returned ncclSuccess");
  }
  if (comm.finalized) return fail(ncclInvalidArgument, "communicator used after ncclCommFinalize");
  return comm.error;
}

}  // namespace standin

using namespace standin;

extern "C" {

ncclResult_t ncclGetVersion(int *out) {
  *out = version();
  return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
  static const char *const texts[] = {
      "no error",         "unhandled cuda error", "unhandled system error", "internal error",
      "invalid argument", "invalid usage",        "remote process exited",  "NCCL operation in progress"};
  return result >= ncclSuccess && result <= ncclInProgress ? texts[result] : "unknown result code";
}

const char *ncclGetLastError(Comm *) { return last_error; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  if (scripted("no-unique-id")) return fail(ncclInternalError, "Bootstrap : no socket interface found");
  const Segment segment = Segment::create(sizeof(Fabric));
  if (!segment.address) return fail(ncclSystemError, "no shared memory");
  *id = {std::random_device()(), segment.id, {}};
  static_cast<Fabric *>(segment.address.get())->token = id->token;
  const std::lock_guard lock(ids_lock);
  unused_ids[segment.id] = segment;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(Comm **out, int size, ncclUniqueId id, int rank, const ncclConfig_t *config) {
  if (!out || rank < 0 || rank >= size) return fail(ncclInvalidArgument, "invalid rank");
  if (size > max_ranks) misuse("more ranks than are modelled");
  if (config && config->magic != config_magic) return fail(ncclInvalidArgument, "ncclConfig_t is not initialized");
  if (scripted("init-blocks")) never_return();
  [[maybe_unused]] static const bool has_ras_pipe = open_ras_pipe();
  auto comm = std::make_unique<Comm>();
  if (!adopt_current_context(*comm)) return fail(ncclUnhandledCudaError, "the primary context is not current");
  comm->blocking = nccl_number("NCCL_COMM_BLOCKING", config ? config->blocking : 1) != 0;
  comm->shares_with_children = nccl_number("NCCL_COMM_SPLIT_SHARE_RESOURCES", config ? config->split_share : 0) == 1;
  comm->mixes_graphs = nccl_number("NCCL_GRAPH_MIXING_SUPPORT", 1) != 0;
  Endpoint &self = *comm->endpoint;
  self.rank = rank;
  self.size = size;
  self.prefers_network = setting("STANDIN_NETWORK_ON_HOST", 0) != 0;
  self.has_nvls = setting("STANDIN_NVLS", 0) != 0;
  self.segment = Segment::attach(id.segment);
  if (!self.segment.address || self.fabric().token != id.token) {
    cuDevicePrimaryCtxRelease_v2(comm->device);
    return fail(ncclRemoteError, "cannot reach the maker of the unique id");
  }
  {
    const std::lock_guard lock(ids_lock);
    unused_ids.erase(id.segment);
  }
  announce(*comm);
  *out = comm.release();
  const Inside inside(**out);
  return begin(**out, [&self] { return meet_members(self); });
}

ncclResult_t ncclCommSplit(Comm *comm, int color, int, Comm **out, const ncclConfig_t *config) {
  if (!comm || !out) return fail(ncclInvalidArgument, "argument is NULL");
  const Inside inside(*comm);
  if (const ncclResult_t error = ensure_ready(*comm)) return error;
  Member &member = comm->endpoint->fabric().members[comm->endpoint->rank];
  if (member.has_split) misuse("a second split is not modelled");
  *out = nullptr;
  member.color = color;
  member.has_split = true;
  const bool is_blocking = nccl_number("NCCL_COMM_BLOCKING", config ? config->blocking : comm->blocking) != 0;
  return begin(*comm, [=] { return finish_split(*comm, out, is_blocking); });
}

ncclResult_t ncclCommGetAsyncError(Comm *comm, ncclResult_t *state) {
  if (!comm || !state) return fail(ncclInvalidArgument, "argument is NULL");
  const Inside inside(*comm);
  *state = poll(*comm);
  return ncclSuccess;
}

// The name under which profilers find the real function.
ncclResult_t pncclCommGetAsyncError(Comm *comm, ncclResult_t *state) { return ncclCommGetAsyncError(comm, state); }

}  // extern "C"
