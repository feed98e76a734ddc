#include "collectives/contender.hpp"
#include "loops/contender.hpp"
#include "platform.hpp"
#include "with_mpi.hpp"

namespace bench {

const bool on_gpu = false;

void prepare_for_mpi() {}
void synchronize(const backend::Stream &) {}
void order(const backend::Stream &, const backend::Stream &) {}

void queue_copy(void *to, const void *from, size_t bytes, const backend::Stream &stream) {
  backend::copy(to, from, bytes, stream.get());
}

void *allocate_pinned(size_t bytes) { return backend::allocate(bytes); }
void release_pinned(void *data) { backend::release(data); }

void describe_platform(Facts &) {}
void add_peers(Catalogue &catalogue, const Rig &rig, Facts &) { add_mpi(catalogue, rig, "mpi"); }
void add_device_collectives(Catalogue &, const Rig &, Facts &) {}
void add_loop_peers(LoopCatalogue &catalogue, const Rig &rig, Facts &) { add_mpi_loops(catalogue, rig, "mpi"); }

std::optional<double> device_memory_in_use() { return {}; }
std::optional<double> device_memory_of_nccl(const Rig &, const Workload &) { return {}; }

}  // namespace bench
