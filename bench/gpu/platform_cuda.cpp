#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <climits>

#include "collective_peers.hpp"
#include "loop_peers.hpp"
#include "progress.hpp"
#include "with_mpi.hpp"

namespace bench {
namespace {

// Asked at run time, since the program may run under another MPI than it was linked with.
bool mpi_is_cuda_aware() {
  const auto query = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support"));
  return on_all_ranks(query && query() == 1);
}

cudaDeviceProp current_device() {
  int device;
  cudaDeviceProp properties;
  CHECK_CUDA(cudaGetDevice(&device));
  CHECK_CUDA(cudaGetDeviceProperties(&properties, device));
  return properties;
}

int ranks_on_this_gpu() {
  using Uuid = std::array<char, sizeof(cudaUUID_t)>;
  const cudaUUID_t uuid = current_device().uuid;
  Uuid mine;
  std::copy_n(uuid.bytes, mine.size(), mine.begin());
  int ranks;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  std::vector<Uuid> all(ranks);
  MPI_Allgather(mine.data(), sizeof mine, MPI_BYTE, all.data(), sizeof mine, MPI_BYTE, MPI_COMM_WORLD);
  return int(std::count(all.begin(), all.end(), mine));
}

}  // namespace

const bool on_gpu = true;

void prepare_for_mpi() {
  int devices, local_rank;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return;
  for (const char *name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    const char *value = getenv(name);
    if (!value || !parse_int(value, 0, INT_MAX, &local_rank)) continue;
    // backend::select_device makes the same calls later, when a failure can be reported through MPI.
    if (cudaSetDevice(local_rank % devices) == cudaSuccess) (void)cudaFree(nullptr);
    return;
  }
}

void synchronize(const backend::Stream &stream) { CHECK_CUDA(cudaStreamSynchronize(raw(stream))); }

void order(const backend::Stream &earlier, const backend::Stream &later) {
  static const Event *const event = new Event;  // never destroyed: CUDA may be gone by the time that statics are
  CHECK_CUDA(cudaEventRecord(event->get(), raw(earlier)));
  CHECK_CUDA(cudaStreamWaitEvent(raw(later), event->get(), 0));
}

void queue_copy(void *to, const void *from, size_t bytes, const backend::Stream &stream) {
  CHECK_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, raw(stream)));
}

void *allocate_pinned(size_t bytes) {
  void *data;
  CHECK_CUDA(cudaMallocHost(&data, bytes));
  return data;
}

void release_pinned(void *data) { CHECK_CUDA(cudaFreeHost(data)); }

void describe_platform(Facts &facts) {
  int driver;
  CHECK_CUDA(cudaDriverGetVersion(&driver));
  facts["gpu"] = current_device().name;
  facts["cuda driver"] = std::to_string(driver / 1000) + "." + std::to_string(driver % 1000 / 10);
  facts["ranks per gpu"] = std::to_string(ranks_on_this_gpu());
  facts["cuda-aware mpi"] = mpi_is_cuda_aware() ? "yes" : "no";
  if (const char *share = getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")) facts["mps thread percentage"] = share;
}

void add_peers(Catalogue &catalogue, const Rig &rig, Facts &facts) {
  add_nccl(catalogue, rig, facts);
  if (mpi_is_cuda_aware()) add_mpi(catalogue, rig, "cuda-mpi");
  add_staged_mpi(catalogue, rig);
}

void add_device_collectives(Catalogue &catalogue, const Rig &rig, Facts &facts) {
  if (rig.options.wants("nccl")) {
    announce(rig, "nccl");
    add_nccl_collectives(catalogue, rig, facts);
  }
  if (rig.options.wants("cub")) add_cub(catalogue, rig);
  if (mpi_is_cuda_aware()) add_mpi_collectives(catalogue, rig, "cuda-mpi", /* on device */ true);
}

void add_loop_peers(LoopCatalogue &catalogue, const Rig &rig, Facts &facts) {
  const auto start = [&](const char *name, auto add) {
    if (!rig.options.wants(name)) return;
    announce(rig, name);
    add(catalogue, rig, facts);
  };
  start("nccl", add_nccl_loops);
  start("flagged", add_flagged_loops);
  start("nvshmem", add_nvshmem_loops);
  if (mpi_is_cuda_aware()) add_mpi_loops(catalogue, rig, "cuda-mpi");
}

std::optional<double> device_memory_in_use() {
  size_t available, total;
  MPI_Barrier(MPI_COMM_WORLD);
  CHECK_CUDA(cudaMemGetInfo(&available, &total));
  // Counting is collective, so no rank goes on to allocate before all have looked.
  return double(total - available) / ranks_on_this_gpu();
}

}  // namespace bench
