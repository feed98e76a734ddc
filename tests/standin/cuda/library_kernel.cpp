// The library's own kernel source, compiled for the CPU: one thread a block, and one block after another.
#include <algorithm>
#include <vector>

#include "../support.hpp"
#include "kernels.hpp"
#include "keywords.hpp"

namespace {

constexpr Dimension threadIdx{0};
constexpr Dimension blockDim{1};
thread_local Dimension blockIdx;
thread_local Dimension gridDim;
thread_local standin::Backoff waiting;

// A fault in the context ends a real kernel, which cannot be done to this one.
void pause_in_kernel() {
  if (standin::work_is_cancelled()) standin::never_return();
  waiting.pause();
}

}  // namespace

#define __shared__ static thread_local
#define __syncthreads() static_cast<void>(0)
#define __nanosleep(nanoseconds) pause_in_kernel()

#include "kernels.cu"

namespace {

constexpr unsigned most_extra_blocks = 32;

using Entry = void (*)(Launch, Inline);

void run_blocks(Entry entry, const Launch &launch, const Inline &own, unsigned blocks) {
  gridDim.x = blocks;
  // Last block first: a GPU promises no order, so the kernel must not lean on the obvious one.
  // Only those that open the gate go before those that wait at it.
  for (blockIdx.x = launch.early_blocks; blockIdx.x-- > 0;) entry(launch, own);
  for (blockIdx.x = blocks; blockIdx.x-- > launch.early_blocks;) entry(launch, own);
}

// The blocks of a large copy interleave word by word, and running them in turn would miss the cache on every word.
// So check that they cover each copy, and then give it a single block.
void run_folded(Entry entry, Launch launch, Inline own, unsigned blocks) {
  const CopyTask *table = launch.table ? launch.table : own.copies;
  std::vector<CopyTask> copies(table, table + launch.copies);
  std::vector<unsigned> found(copies.size());
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    const auto index = static_cast<size_t>(copy_of_this_block(launch, own) - table);
    if (index >= copies.size() || blockIdx.x != copies[index].first_block + found[index]++) {
      standin::misuse("a block is outside the range of its copy");
    }
  }
  if (launch.early_blocks != 0) {
    blockIdx.x = launch.early_blocks;
    launch.early_blocks = static_cast<unsigned>(copy_of_this_block(launch, own) - table);
  }
  for (unsigned index = 0; index < launch.copies; ++index) {
    if (found[index] != copies[index].blocks) standin::misuse("a copy did not get its number of blocks");
    copies[index].first_block = index;
    copies[index].blocks = 1;
  }
  own.copies[0] = copies[0];
  launch.table = copies.data();
  launch.owners = nullptr;
  run_blocks(entry, launch, own, launch.copies);
}

template <Entry entry>
standin::Work work_of(void **arguments, unsigned blocks) {
  static_assert(sizeof(Launch) + sizeof(Inline) <= 4096, "the most that a kernel's parameters may take");
  return [blocks, parameters = *static_cast<const Launch *>(arguments[0]),
          own = *static_cast<const Inline *>(arguments[1])] {
    if (blocks > parameters.copies + most_extra_blocks) return run_folded(entry, parameters, own, blocks);
    run_blocks(entry, parameters, own, blocks);
  };
}

template <class Job, void (*entry)(Job)>
standin::Work phase_of(void **arguments, unsigned blocks) {
  if (blocks != 1) standin::misuse("a reduction's launch has several blocks");
  return [job = *static_cast<const Job *>(arguments[0])] {
    waiting = {};
    entry(job);
  };
}

// Its blocks must run side by side, so one does the work of all.
standin::Work flagged_exchange_of(void **arguments, unsigned) {
  return [job = *static_cast<const FlaggedExchange *>(arguments[0]), own = *static_cast<const InlineTable *>(arguments[1])] {
    gridDim.x = 1;
    blockIdx.x = 0;
    waiting = {};
    gpuwire_flagged_exchange(job, own);
  };
}

// Blocks interleave element by element, and running many in turn would miss the cache. So a few take all elements.
standin::Work sum_of(void **arguments, unsigned blocks) {
  return [blocks, job = *static_cast<const SumJob *>(arguments[0])] {
    gridDim.x = std::min(blocks, 3u);
    for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;) gpuwire_wide_sum(job);
  };
}

}  // namespace

standin::Kernel standin::find_library_kernel(const std::string &name, const std::string &ptx) {
  if (ptx.find("gpuwire_anything_param_0[" + std::to_string(sizeof(Launch)) + "]") == std::string::npos) {
    misuse("the library and the stand-in were built from different versions of kernels.cu");
  }
  if (name == "gpuwire_signal") return work_of<gpuwire_signal>;
  if (name == "gpuwire_contiguous") return work_of<gpuwire_contiguous>;
  if (name == "gpuwire_stream") return work_of<gpuwire_stream>;
  if (name == "gpuwire_irregular") return work_of<gpuwire_irregular>;
  if (name == "gpuwire_wide_sum") return sum_of;
  if (name == "gpuwire_copy_in") return phase_of<ReductionJob, gpuwire_copy_in>;
  if (name == "gpuwire_check_word") return phase_of<ReductionJob, gpuwire_check_word>;
  if (name == "gpuwire_copy_out") return phase_of<ReductionJob, gpuwire_copy_out>;
  if (name == "gpuwire_fill_slot") return phase_of<ReductionJob, gpuwire_fill_slot>;
  if (name == "gpuwire_empty_slots") return phase_of<ReductionJob, gpuwire_empty_slots>;
  if (name == "gpuwire_flagged_exchange") return flagged_exchange_of;
  if (name == "gpuwire_flagged_collective") return phase_of<FlaggedCollective, gpuwire_flagged_collective>;
  return name == "gpuwire_anything" ? work_of<gpuwire_anything> : nullptr;
}
