#include <nvshmem.h>
#include <nvshmemx.h>

#include <cstring>
#include <string>

#include "nvshmem_module.hpp"
#include "spin.cuh"

namespace bench::nvshmem {
namespace {

// By direction, in symmetric memory.
struct Counters {
  uint64_t signals[2], exchanges[2];
};

Counters *counters = nullptr;

// A block for each direction. The halo that a put overwrites was last read by the sweep before the neighbour's
// previous put, whose signal this rank has seen. Two blocks are always resident together, so a plain launch is safe,
// and it is quicker than a collective one.
__global__ void put_rows(Put first, Put second, Counters *mine, int *gave_up) {
  const Put put = blockIdx.x == 0 ? first : second;
  uint64_t *signal = &mine->signals[blockIdx.x];
  const uint64_t step = next_number(&mine->exchanges[blockIdx.x]);
  nvshmemx_uint64_put_signal_block(put.received, put.sent, put.words, signal, step, NVSHMEM_SIGNAL_SET, put.to_rank);
  // The loop of nvshmem_signal_wait_until, with an end. The neighbour may already be a step ahead.
  if (threadIdx.x == 0) spin_until([&] { return nvshmem_signal_fetch(signal) >= step; }, gave_up);
}

const char *fault_of(cudaError_t error) { return error == cudaSuccess ? nullptr : cudaGetErrorString(error); }

const char *get_unique_id(UniqueId *id) {
  nvshmemx_uniqueid_t made = NVSHMEMX_UNIQUEID_INITIALIZER;
  static_assert(sizeof made == sizeof *id);
  if (nvshmemx_get_uniqueid(&made) != 0) return "nvshmemx_get_uniqueid failed";
  std::memcpy(id, &made, sizeof made);
  return nullptr;
}

const char *start(const UniqueId *id, int rank, int ranks) {
  static nvshmemx_uniqueid_t kept;  // NVSHMEM keeps its address
  std::memcpy(&kept, id, sizeof kept);
  nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
  nvshmemx_set_attr_uniqueid_args(rank, ranks, &kept, &attributes);
  nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes);
  if (nvshmemx_init_status() == NVSHMEM_STATUS_LIMITED_MPG) {
    return "ranks that share a GPU need MPS, and CUDA_MPS_ACTIVE_THREAD_PERCENTAGE of 100 / ranks";
  }
  counters = static_cast<Counters *>(nvshmem_malloc(sizeof *counters));
  if (!counters) return "nvshmem_malloc failed";
  if (const char *fault = fault_of(cudaMemset(counters, 0, sizeof *counters))) return fault;
  return fault_of(cudaDeviceSynchronize());
}

void finish() {
  if (counters) nvshmem_free(counters);
  nvshmem_finalize();
}

const char *exchange_halos(Put first, Put second, int *gave_up, cudaStream_t stream) {
  // NVSHMEM copies aligned data 16 bytes to a thread.
  put_rows<<<2, first.words / 2, 0, stream>>>(first, second, counters, gave_up);
  return fault_of(cudaGetLastError());
}

const char *sum(const double *mine, double *total, cudaStream_t stream) {
  const int status = nvshmemx_double_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, total, mine, 1, stream);
  return status == 0 ? nullptr : "nvshmemx_double_sum_reduce_on_stream failed";
}

}  // namespace
}  // namespace bench::nvshmem

const bench::nvshmem::Module *gpuwire_bench_nvshmem() {
  using namespace bench::nvshmem;
  static const std::string version = std::to_string(NVSHMEM_VENDOR_MAJOR_VERSION) + "." +
                                     std::to_string(NVSHMEM_VENDOR_MINOR_VERSION) + "." +
                                     std::to_string(NVSHMEM_VENDOR_PATCH_VERSION);
  static const Module module{version.c_str(), get_unique_id, start,          finish,
                             nvshmem_malloc,  nvshmem_free,  exchange_halos, sum};
  return &module;
}
