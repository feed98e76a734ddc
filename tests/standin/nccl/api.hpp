// The part of NCCL's interface that the stand-in has, with NCCL's own numbers.
#pragma once

#include <climits>

#include "../cuda/api.hpp"

enum ncclResult_t : int {
  ncclSuccess,
  ncclUnhandledCudaError,
  ncclSystemError,
  ncclInternalError,
  ncclInvalidArgument,
  ncclInvalidUsage,
  ncclRemoteError,
  ncclInProgress,
};

struct ncclUniqueId {
  uint64_t token;
  int segment;
  char unused[116];
};
static_assert(sizeof(ncclUniqueId) == 128);

// The fields that every version has.
struct ncclConfig_t {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
  int cluster_size_and_block_limits[3] = {INT_MIN, INT_MIN, INT_MIN};
  const char *net_name = nullptr;
  int split_share = INT_MIN;
};

namespace standin {
struct Comm;
constexpr unsigned config_magic = 0xcafebeef;
}  // namespace standin

extern "C" {
ncclResult_t ncclGetUniqueId(ncclUniqueId *id);
ncclResult_t ncclCommInitRankConfig(standin::Comm **out, int size, ncclUniqueId id, int rank,
                                    const ncclConfig_t *config);
ncclResult_t ncclCommSplit(standin::Comm *comm, int color, int key, standin::Comm **out, const ncclConfig_t *config);
ncclResult_t ncclCommGetAsyncError(standin::Comm *comm, ncclResult_t *state);
ncclResult_t ncclSend(const void *data, size_t count, int type, int peer, standin::Comm *comm, CUstream stream);
ncclResult_t ncclRecv(void *data, size_t count, int type, int peer, standin::Comm *comm, CUstream stream);
ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, int type, int operation, standin::Comm *comm,
                           CUstream stream);
ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, int type, int root, standin::Comm *comm,
                           CUstream stream);
ncclResult_t ncclAllGather(const void *in, void *out, size_t count, int type, standin::Comm *comm, CUstream stream);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclCommAbort(standin::Comm *comm);
}
