// A communicator's life. No thread is started: what is in progress advances in ncclCommGetAsyncError.
#include "communicator.hpp"

#include <unistd.h>

#include <map>
#include <random>
#include <utility>

namespace standin {
namespace {

std::atomic<const char *> last_error{""};

// Keeps an id's segment alive until its maker uses it. An unused id leaks, as a real one does.
std::mutex ids_lock;
std::map<int, Segment> &unused_ids = *new std::map<int, Segment>;

bool kernels_and_graphs_are_gone(const Comm &comm) { return comm.endpoint.use_count() == 1; }

// Nothing else can end a blocked call. Abort does not wait for it to return, only for the graphs.
void interrupt_blocked_call(Comm &comm) {
  if (!comm.occupant_is_blocked) return;
  if (comm.occupant_is_connecting && version() < 22300) misuse("NCCL 2.22 crashes when a collective cannot connect");
  if (comm.occupant_is_connecting && kernels_and_graphs_are_gone(comm)) {
    misuse("abort frees an NCCL communicator that another thread is connecting");
  }
  comm.endpoint->aborted = true;
  comm.interrupted = true;
  for (Backoff backoff; comm.occupant_is_blocked;) backoff.pause();
}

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

void reclaim(Comm &comm) {
  comm.in_progress = nullptr;
  for (Backoff backoff; !kernels_and_graphs_are_gone(comm);) backoff.pause();
  comm.endpoint->fabric().members[comm.endpoint->rank].left = true;
  wait_until_idle(comm.context);
  comm.endpoint = nullptr;
  comm.destroyed = true;
  cuDevicePrimaryCtxRelease_v2(comm.device);
}

// NCCL works in the primary context, and keeps it alive.
bool adopt_current_context(Comm &comm) {
  CUcontext current = nullptr;
  if (cuCtxGetCurrent(&current) != CUDA_SUCCESS || cuCtxGetDevice(&comm.device) != CUDA_SUCCESS) return false;
  return cuDevicePrimaryCtxRetain(&comm.context, comm.device) == CUDA_SUCCESS && comm.context == current;
}

}  // namespace

ncclResult_t fail(ncclResult_t error, const char *text) {
  last_error = text;
  return error;
}

ncclResult_t poll(Comm &comm) {
  if (comm.error == ncclSuccess && comm.in_progress) {
    const ncclResult_t result = comm.in_progress();
    if (result == ncclInProgress) return result;
    comm.in_progress = nullptr;
    comm.error = result;
  }
  if (comm.error != ncclSuccess) return comm.error;
  if (scripted("async-error")) comm.error = fail(ncclSystemError, "scripted asynchronous error");
  if (comm.endpoint->lost_a_peer) comm.error = fail(ncclRemoteError, "connection closed by remote peer");
  return comm.error;
}

ncclResult_t begin(Comm &comm, std::function<ncclResult_t()> task, bool always_blocks) {
  comm.in_progress = std::move(task);
  if (!comm.blocking && !always_blocks) return ncclInProgress;
  comm.occupant_is_blocked = true;
  for (Backoff backoff; poll(comm) == ncclInProgress; backoff.pause()) {
    if (comm.interrupted) return fail(ncclInternalError, "aborted");
  }
  return comm.error;
}

void block_if_scripted(Comm &comm, const char *fault) {
  if (!scripted(fault)) return;
  comm.occupant_is_blocked = true;
  never_return();
}

ncclResult_t ensure_ready(Comm &comm) {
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
  auto comm = std::make_unique<Comm>();
  if (!adopt_current_context(*comm)) return fail(ncclUnhandledCudaError, "the primary context is not current");
  comm->blocking = nccl_number("NCCL_COMM_BLOCKING", config ? config->blocking : 1) != 0;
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

ncclResult_t ncclCommGetAsyncError(Comm *comm, ncclResult_t *state) {
  if (!comm || !state) return fail(ncclInvalidArgument, "argument is NULL");
  const Inside inside(*comm);
  *state = poll(*comm);
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(Comm *comm) {
  if (!comm) return ncclSuccess;
  const Inside inside(*comm);
  if (const ncclResult_t error = ensure_ready(*comm)) return error;
  block_if_scripted(*comm, "finalize-blocks");
  comm->finalized = true;
  return begin(*comm, [comm] {
    return kernels_and_graphs_are_gone(*comm) && !scripted("finalize-stalls") ? ncclSuccess : ncclInProgress;
  });
}

ncclResult_t ncclCommDestroy(Comm *comm) {
  if (!comm) return ncclSuccess;
  const Inside inside(*comm);
  if (comm->in_progress || comm->error != ncclSuccess) return ensure_ready(*comm);
  if (scripted("destroy-blocks")) never_return();
  static std::atomic<bool> lingering;
  if (scripted("destroy-is-slow")) {
    // Like a static that NCCL first constructs late, and whose destructor therefore runs early.
    lingering = true;
    std::atexit([] { if (lingering) std::abort(); });
    std::this_thread::sleep_for(std::chrono::seconds(5));
  }
  reclaim(*comm);
  lingering = false;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(Comm *comm) {
  if (!comm) return ncclSuccess;
  interrupt_blocked_call(*comm);
  const Inside inside(*comm);
  if (scripted("abort-does-nothing")) never_return();
  comm->endpoint->aborted = true;
  if (scripted("abort-blocks")) never_return();
  reclaim(*comm);
  return ncclSuccess;
}

}  // extern "C"
