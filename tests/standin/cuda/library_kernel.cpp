// The library's own kernel source, compiled for the CPU: one thread a block, and one block after another.
#include <atomic>
#include <vector>

#include "../support.hpp"
#include "kernels.hpp"

namespace {

struct Dimension {
  unsigned x;
};

constexpr Dimension threadIdx{0};
constexpr Dimension blockDim{1};
thread_local Dimension blockIdx;
thread_local Dimension gridDim;

template <class T>
T atomicAdd(T *address, T value) {
  return __atomic_fetch_add(address, value, __ATOMIC_SEQ_CST);
}

}  // namespace

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static thread_local
#define __syncthreads() static_cast<void>(0)
#define __threadfence() std::atomic_thread_fence(std::memory_order_seq_cst)
#define __threadfence_system() __threadfence()

#include "kernels.cu"

namespace {

constexpr unsigned most_extra_blocks = 32;

void run_blocks(const Launch &launch, unsigned blocks) {
  gridDim.x = blocks;
  // Last block first: a GPU promises no order, so the kernel must not lean on the obvious one.
  // Only those that open the gate go before those that wait at it.
  for (blockIdx.x = launch.early_blocks; blockIdx.x-- > 0;) gpuwire_step(launch);
  for (blockIdx.x = blocks; blockIdx.x-- > launch.early_blocks;) gpuwire_step(launch);
}

// The blocks of a large copy interleave word by word, and running them in turn would miss the cache on every word.
// So check that they cover each copy, and then give it a single block.
void run_folded(Launch launch, unsigned blocks) {
  const Copy *table = launch.table ? launch.table : launch.inline_copies;
  std::vector<Copy> copies(table, table + launch.copies);
  std::vector<unsigned> found(copies.size());
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    const auto index = static_cast<size_t>(copy_of_this_block(launch) - table);
    if (index >= copies.size() || blockIdx.x != copies[index].first_block + found[index]++) {
      standin::misuse("a block is outside the range of its copy");
    }
  }
  if (launch.early_blocks != 0) {
    blockIdx.x = launch.early_blocks;
    launch.early_blocks = static_cast<unsigned>(copy_of_this_block(launch) - table);
  }
  for (unsigned index = 0; index < launch.copies; ++index) {
    if (found[index] != copies[index].blocks) standin::misuse("a copy did not get its number of blocks");
    copies[index].first_block = index;
    copies[index].blocks = 1;
  }
  launch.table = copies.data();
  launch.owners = nullptr;
  run_blocks(launch, launch.copies);
}

standin::Work step(void **arguments, unsigned blocks) {
  static_assert(sizeof(Launch) <= 4096, "the most that a kernel's parameters may take");
  return [blocks, parameters = *static_cast<const Launch *>(arguments[0])] {
    if (blocks > parameters.copies + most_extra_blocks) return run_folded(parameters, blocks);
    run_blocks(parameters, blocks);
  };
}

}  // namespace

standin::Kernel standin::find_library_kernel(const std::string &ptx) {
  if (ptx.find("gpuwire_step_param_0[" + std::to_string(sizeof(Launch)) + "]") == std::string::npos) {
    misuse("the library and the stand-in were built from different versions of kernels.cu");
  }
  return step;
}
