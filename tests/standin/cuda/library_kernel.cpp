// The library's own kernel source, compiled for the CPU: one thread a block, and one block after another.
#include <atomic>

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

standin::Work standin::library_step(void **arguments, unsigned blocks) {
  static_assert(sizeof(Launch) <= 4096, "the most that a kernel's parameters may take");
  return [blocks, parameters = *static_cast<const Launch *>(arguments[0])] {
    gridDim.x = blocks;
    // Last block first: a GPU promises no order, so the kernel must not lean on the obvious one.
    for (blockIdx.x = blocks; blockIdx.x-- > 0;) gpuwire_step(parameters);
  };
}
