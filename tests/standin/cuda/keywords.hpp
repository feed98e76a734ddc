// CUDA's keywords and intrinsics, for compiling the library's kernels on a CPU. Whoever includes it supplies the
// indices, `__shared__`, `__syncthreads` and `__nanosleep`, which depend on how a block is run.
#pragma once

#include <atomic>
#include <cstring>

namespace {

struct Dimension {
  unsigned x;
};

template <class T>
T atomicAdd(T *address, T value) {
  return __atomic_fetch_add(address, value, __ATOMIC_SEQ_CST);
}

template <class T>
void atomicCAS(T *address, T expected, T value) {
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

}  // namespace

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __clz(value) __builtin_clz(static_cast<unsigned>(value))
#define __grid_constant__
#define __launch_bounds__(...)
#define __threadfence() std::atomic_thread_fence(std::memory_order_seq_cst)
#define __threadfence_system() __threadfence()
