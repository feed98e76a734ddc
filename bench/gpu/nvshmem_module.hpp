// All that calls NVSHMEM is in a module that the benchmark loads at run time, so that it starts without NVSHMEM too.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace bench::nvshmem {

struct UniqueId {
  alignas(8) char bytes[128];
};

// A row that is put straight into a neighbour's halo, which is at the same symmetric address as this rank's.
struct Put {
  const uint64_t *sent;
  uint64_t *received;
  unsigned words;
  int to_rank;
};

// Those that give text give why they failed, or null.
struct Module {
  const char *version;
  const char *(*get_unique_id)(UniqueId *id);

  // These four are collective. NVSHMEM itself ends the process for most failures to start.
  const char *(*start)(const UniqueId *id, int rank, int ranks);
  void (*finish)();
  void *(*allocate)(size_t bytes);
  void (*release)(void *data);

  // One kernel, which puts both rows with a signal and waits for the neighbours' signals.
  const char *(*exchange_halos)(Put first, Put second, int *gave_up, cudaStream_t stream);
  const char *(*sum)(const double *mine, double *total, cudaStream_t stream);
};

}  // namespace bench::nvshmem

extern "C" const bench::nvshmem::Module *gpuwire_bench_nvshmem();
