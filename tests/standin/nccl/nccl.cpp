// The stand-in NCCL's calls. It starts no thread: what is in progress advances in ncclCommGetAsyncError.
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <unistd.h>

#include <map>
#include <random>
#include <utility>

#include "api.hpp"
#include "fabric.hpp"

namespace standin {

struct Comm {
  std::shared_ptr<Endpoint> endpoint = std::make_shared<Endpoint>();
  CUcontext context = nullptr;
  int device = 0;
  bool blocking = true;
  bool finalized = false;
  bool destroyed = false;
  ncclResult_t error = ncclSuccess;
  std::function<ncclResult_t()> in_progress;
  std::atomic<std::thread::id> occupant{std::thread::id()};
  std::atomic<bool> occupant_is_blocked{false};
  std::atomic<bool> occupant_is_connecting{false};
  std::atomic<bool> interrupted{false};
};

namespace {

struct Group {
  Comm *comm = nullptr;
  CUstream stream = nullptr;
  std::vector<Reduction> reductions;
  std::vector<Transfer> transfers;
  ncclResult_t error = ncclSuccess;
};

thread_local int group_depth = 0;
thread_local Group open_group;
std::atomic<const char *> last_error{""};

// Keeps an id's segment alive until its maker uses it. An unused id leaks, as a real one does.
std::mutex ids_lock;
std::map<int, Segment> &unused_ids = *new std::map<int, Segment>;

// Holds a communicator for one call. Communicators are never freed, so that a stale one is always caught.
class Inside {
 public:
  explicit Inside(Comm &comm) : comm_(comm) {
    if (comm.occupant.exchange(std::this_thread::get_id()) != std::thread::id()) {
      misuse("two threads are inside one NCCL communicator");
    }
    if (comm.destroyed) misuse("a destroyed NCCL communicator");
  }
  Inside(const Inside &) = delete;
  ~Inside() {
    comm_.occupant = std::thread::id();
    comm_.occupant_is_connecting = false;
    comm_.occupant_is_blocked = false;
  }

 private:
  Comm &comm_;
};

ncclResult_t fail(ncclResult_t error, const char *text) {
  last_error = text;
  return error;
}

int version() { return static_cast<int>(setting("STANDIN_NCCL_VERSION", 23203)); }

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

ncclResult_t begin(Comm &comm, std::function<ncclResult_t()> task, bool always_blocks = false) {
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

ncclResult_t ensure_ready(Comm &comm) {
  if (comm.error == ncclSuccess && comm.in_progress) {
    comm.error = fail(ncclInvalidArgument, "communicator used before the previous operation returned ncclSuccess");
  }
  if (comm.finalized) return fail(ncclInvalidArgument, "communicator used after ncclCommFinalize");
  return comm.error;
}

ncclResult_t meet_members(const Endpoint &self) {
  if (scripted("init-fails")) return fail(ncclSystemError, "scripted failure of init");
  if (scripted("init-stalls")) return ncclInProgress;
  const Member *members = self.fabric().members;
  const bool may_share = version() >= 23003 && setting("NCCL_MULTI_RANK_GPU_ENABLE", 0) == 1;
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
  const char *host = std::getenv("NCCL_HOSTID");
  member.pid = getpid();
  member.size = comm.endpoint->size;
  member.version = version();
  member.host = std::hash<std::string>()(host ? host : "");
  cuDeviceGetAttribute(&member.bus, attribute_pci_bus, comm.device);
  member.arrived = !scripted("init-fails");
}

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
  for (int peer = 0; peer < self.size && !group.reductions.empty(); ++peer) {
    if (peer == self.rank) continue;
    offer(self.fabric().collectives[self.rank][peer], true);
    offer(self.fabric().collectives[peer][self.rank], false);
  }
  return connected;
}

ncclResult_t launch_when_connected(const Group &group) {
  if (!connect(group)) return ncclInProgress;
  int unmatched = 0;
  for (const Transfer &transfer : group.transfers) {
    if (transfer.peer == group.comm->endpoint->rank) unmatched += transfer.is_send ? 1 : -1;
  }
  if (unmatched != 0) return fail(ncclInvalidUsage, "a send to self has no matching receive");
  cuCtxPushCurrent_v2(group.comm->context);
  int capturing = 0;
  cuStreamIsCapturing(group.stream, &capturing);
  if (capturing && version() < 22400) misuse("before NCCL 2.24, a graph makes plain launches race");
  const CUresult result = launch(group.stream, [group, endpoint = group.comm->endpoint] {
    const std::lock_guard lock(endpoint->one_kernel_at_a_time);
    for (const Reduction &reduction : group.reductions) run_reduction(*endpoint, reduction);
    run_transfers(*endpoint, group.transfers);
  });
  cuCtxPopCurrent_v2(nullptr);
  return result == CUDA_SUCCESS ? ncclSuccess : fail(ncclUnhandledCudaError, "the kernel launch failed");
}

ncclResult_t end_group() {
  if (--group_depth > 0) return ncclSuccess;
  const Group group = std::exchange(open_group, {});
  if (!group.comm || group.error != ncclSuccess) return group.error;
  const Inside inside(*group.comm);
  block_if_scripted(*group.comm, "group-blocks");
  group.comm->occupant_is_connecting = !connect(group);
  const bool always_blocks = version() < 22300 && !group.reductions.empty();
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
  comm->blocking = setting("NCCL_COMM_BLOCKING", config ? config->blocking : 1) != 0;
  Endpoint &self = *comm->endpoint;
  self.rank = rank;
  self.size = size;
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
