#include "nccl.hpp"

#include <dlfcn.h>

#include <climits>
#include <thread>

namespace bench {
namespace {

constexpr int success = 0, in_progress = 7;
constexpr int type_uint8 = 1, type_uint64 = 5, type_float64 = 8, operation_sum = 0;

struct UniqueId {
  char bytes[128];
};

// ncclConfig_t as of 2.22, which later releases accept. INT_MIN leaves a field to NCCL.
struct Config {
  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef, version = 22203;
  int blocking = 0, cluster_size = INT_MIN, min_ctas = INT_MIN, max_ctas = INT_MIN;
  const char *net_name = nullptr;
  int split_share = INT_MIN, traffic_class = INT_MIN;
};

struct Library {
  int (*GetVersion)(int *);
  int (*GetUniqueId)(UniqueId *);
  int (*CommInitRank)(void **, int, UniqueId, int);
  int (*CommInitRankConfig)(void **, int, UniqueId, int, Config *);
  int (*CommGetAsyncError)(void *, int *);
  int (*CommFinalize)(void *);
  int (*CommDestroy)(void *);
  int (*GroupStart)();
  int (*GroupEnd)();
  int (*Send)(const void *, size_t, int, int, void *, cudaStream_t);
  int (*Recv)(void *, size_t, int, int, void *, cudaStream_t);
  int (*AllReduce)(const void *, void *, size_t, int, int, void *, cudaStream_t);
  int (*Broadcast)(const void *, void *, size_t, int, int, void *, cudaStream_t);
  int (*AllGather)(const void *, void *, size_t, int, void *, cudaStream_t);
  const char *(*GetErrorString)(int);
  std::string fault;
};

Library load() {
  Library library{};
  const char *chosen = getenv("GPUWIRE_NCCL_LIBRARY");
  void *handle = dlopen(chosen && *chosen ? chosen : "libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (!handle) {
    library.fault = dlerror();
    return library;
  }
  const auto bind = [&](auto &function, const char *name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(handle, name));
    if (!function) library.fault = std::string("NCCL lacks ") + name;
  };
  bind(library.GetVersion, "ncclGetVersion");
  bind(library.GetUniqueId, "ncclGetUniqueId");
  bind(library.CommInitRank, "ncclCommInitRank");
  bind(library.CommInitRankConfig, "ncclCommInitRankConfig");
  bind(library.CommGetAsyncError, "ncclCommGetAsyncError");
  bind(library.CommFinalize, "ncclCommFinalize");
  bind(library.CommDestroy, "ncclCommDestroy");
  bind(library.GroupStart, "ncclGroupStart");
  bind(library.GroupEnd, "ncclGroupEnd");
  bind(library.Send, "ncclSend");
  bind(library.Recv, "ncclRecv");
  bind(library.AllReduce, "ncclAllReduce");
  bind(library.Broadcast, "ncclBroadcast");
  bind(library.AllGather, "ncclAllGather");
  bind(library.GetErrorString, "ncclGetErrorString");
  return library;
}

const Library &nccl() {
  static const Library library = load();
  return library;
}

// Only a non-blocking communicator is ever polled.
int settle(int result, void *comm) {
  while (result == in_progress) {
    const int polled = nccl().CommGetAsyncError(comm, &result);
    if (polled != success) return polled;
  }
  return result;
}

void require(int result, const char *call) {
  if (result != success && result != in_progress) fail(call, nccl().GetErrorString(result));
}

}  // namespace

std::string describe_nccl() {
  if (!nccl().fault.empty()) return nccl().fault;
  int code;
  require(nccl().GetVersion(&code), "ncclGetVersion");
  return std::to_string(code / 10000) + "." + std::to_string(code / 100 % 100) + "." + std::to_string(code % 100);
}

std::shared_ptr<NcclComm> NcclComm::create(const Rig &rig, bool blocking) {
  UniqueId id{};
  if (!on_all_ranks(nccl().fault.empty())) return nullptr;
  if (!on_all_ranks(rig.rank != 0 || nccl().GetUniqueId(&id) == success)) return nullptr;
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);

  void *comm = nullptr;
  int result = success;
  if (blocking) {
    // Some releases fail a blocking init on a thread that has made a non-blocking communicator.
    int device;
    CHECK_CUDA(cudaGetDevice(&device));
    std::thread([&] {
      CHECK_CUDA(cudaSetDevice(device));
      result = nccl().CommInitRank(&comm, rig.ranks, id, rig.rank);
    }).join();
  } else {
    Config config;
    result = nccl().CommInitRankConfig(&comm, rig.ranks, id, rig.rank, &config);
    if (result == success || result == in_progress) result = settle(in_progress, comm);
  }
  return on_all_ranks(result == success) ? std::make_shared<NcclComm>(comm) : nullptr;
}

std::shared_ptr<NcclComm> NcclComm::shared(const Rig &rig, Facts &facts) {
  static std::weak_ptr<NcclComm> started;
  std::shared_ptr<NcclComm> comm = started.lock();
  if (!comm) started = comm = create(rig, true);
  facts["nccl"] = describe_nccl() + (comm ? "" : " (no NCCL peers: it cannot start on these ranks)");
  return comm;
}

NcclComm::~NcclComm() {
  require(settle(nccl().CommFinalize(comm_), comm_), "ncclCommFinalize");
  require(nccl().CommDestroy(comm_), "ncclCommDestroy");
}

void NcclComm::exchange(const Plan &plan, const backend::Stream &stream) const {
  if (plan.sends.empty() && plan.receives.empty()) return;
  const Library &library = nccl();
  require(library.GroupStart(), "ncclGroupStart");
  // Every row has as many receives as sends.
  for (size_t i = 0; i < plan.sends.size(); ++i) {
    const Message &out = plan.sends[i], &in = plan.receives[i];
    require(library.Send(out.region.data, out.region.bytes(), type_uint8, out.peer, comm_, raw(stream)), "ncclSend");
    require(library.Recv(in.region.data, in.region.bytes(), type_uint8, in.peer, comm_, raw(stream)), "ncclRecv");
  }
  require(settle(library.GroupEnd(), comm_), "ncclGroupEnd");
}

void NcclComm::exchange(const std::vector<Transfer> &transfers, const backend::Stream &stream) const {
  const Library &library = nccl();
  require(library.GroupStart(), "ncclGroupStart");
  for (const auto &[sent, received, to_rank, from_rank] : transfers) {
    require(library.Send(sent.data, sent.bytes(), type_uint8, to_rank, comm_, raw(stream)), "ncclSend");
    require(library.Recv(received.data, received.bytes(), type_uint8, from_rank, comm_, raw(stream)), "ncclRecv");
  }
  require(settle(library.GroupEnd(), comm_), "ncclGroupEnd");
}

void NcclComm::sum(const double *mine, double *total, const backend::Stream &stream) const {
  const int result = nccl().AllReduce(mine, total, 1, type_float64, operation_sum, comm_, raw(stream));
  require(settle(result, comm_), "ncclAllReduce");
}

void NcclComm::sum(const Word *mine, Word *total, const backend::Stream &stream) const {
  const int result = nccl().AllReduce(mine, total, 1, type_uint64, operation_sum, comm_, raw(stream));
  require(settle(result, comm_), "ncclAllReduce");
}

void NcclComm::broadcast(Word *data, size_t bytes, int root, const backend::Stream &stream) const {
  require(settle(nccl().Broadcast(data, data, bytes, type_uint8, root, comm_, raw(stream)), comm_), "ncclBroadcast");
}

void NcclComm::allgather(const Word *in, Word *out, size_t bytes, const backend::Stream &stream) const {
  require(settle(nccl().AllGather(in, out, bytes, type_uint8, comm_, raw(stream)), comm_), "ncclAllGather");
}

}  // namespace bench
