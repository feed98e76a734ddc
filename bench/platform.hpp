// What differs between gpuwire-bench and gpuwire-bench-cuda. Each links its own platform.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "contender.hpp"

namespace bench {

extern const bool on_gpu;

// Some CUDA-aware MPIs look for the process's GPU in MPI_Init.
void prepare_for_mpi();

void synchronize(const backend::Stream &stream);
// Makes the work queued on `later` from now on wait for what `earlier` holds.
void order(const backend::Stream &earlier, const backend::Stream &later);
void queue_copy(void *to, const void *from, size_t bytes, const backend::Stream &stream);

// Host memory that the backend copies to and from at full speed.
void *allocate_pinned(size_t bytes);
void release_pinned(void *data);

using Pinned = std::unique_ptr<Word, void (*)(void *)>;

inline Pinned pinned_words(size_t count) {
  return {static_cast<Word *>(allocate_pinned(count * sizeof(Word))), release_pinned};
}

// What a run was made on, by subject.
using Facts = std::map<std::string, std::string>;

// Collective.
void describe_platform(Facts &facts);
// Collective. Adds the peers that this machine has, and notes which those are.
void add_peers(Catalogue &catalogue, const Rig &rig, Facts &facts);

// Collective. Bytes in use on this rank's GPU, divided among the ranks that share it.
std::optional<double> device_memory_in_use();
// Collective. The device memory of a plain NCCL communicator that has done `work`.
std::optional<double> device_memory_of_nccl(const Rig &rig, const Workload &work);

}  // namespace bench
