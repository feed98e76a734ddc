// How a kernel of one block goes through an array of words.
#pragma once

#include "primitives.cuh"

// A thread's share of `count` words, with `DEPTH` loads in flight. Such a kernel takes little but the latency of its loads,
// so the first ones start when the reader is made.
template <u32 DEPTH, typename Load>
struct WordReader {
  u32 count;
  Load load;
  u64 held[DEPTH];

  __device__ __forceinline__ void fetch(u32 first) {
#pragma unroll
    for (u32 k = 0; k < DEPTH; k++) held[k] = first + k * blockDim.x < count ? load(first + k * blockDim.x) : 0;
  }

  template <typename Use>
  __device__ __forceinline__ void for_each(Use use) {
#pragma unroll 1
    for (u32 first = threadIdx.x; first < count; first += DEPTH * blockDim.x, fetch(first)) {
#pragma unroll
      for (u32 k = 0; k < DEPTH; k++) {
        if (first + k * blockDim.x < count) use(first + k * blockDim.x, held[k]);
      }
    }
  }
};

template <u32 DEPTH, typename Load>
static __device__ __forceinline__ WordReader<DEPTH, Load> read_words(u32 count, Load load) {
  WordReader<DEPTH, Load> reader{count, load, {}};
  reader.fetch(threadIdx.x);
  return reader;
}
