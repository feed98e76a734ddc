// Combines the gathered values of all ranks in the order in which they would meet in recursive doubling, which gives
// the same bits.
#pragma once

#include "copies.cuh"

struct Gathered {
  u32 ranks;  // two at least
  u32 count;
  u32 type;
  u32 op;
};

// Each rank's slot is a whole number of 8-byte words.
template <typename Value, typename Addend>
static __device__ __forceinline__ void combine_typed_slots(Value* slots, const Gathered& gathered, Value* output) {
  const u32 ranks = gathered.ranks, count = gathered.count, op = gathered.op;
  const u32 stride = sizeof(Value) == 8 ? count : count + count % 2;
  u32 core = 2;
  while (2 * core <= ranks) core *= 2;
  if (ranks > core) {
#pragma unroll 1
    for (u32 at = threadIdx.x; at < (ranks - core) * stride; at += blockDim.x) {
      slots[at] = combined<Value, Addend>(slots[at], slots[at + core * stride], op);
    }
    __syncthreads();
  }
#pragma unroll 1
  for (u32 distance = 1; distance < core / 2; distance *= 2) {
#pragma unroll 1
    for (u32 at = threadIdx.x; at < core / (2 * distance) * stride; at += blockDim.x) {
      const u32 low = at / stride * 2 * distance * stride + at % stride;
      slots[low] = combined<Value, Addend>(slots[low], slots[low + distance * stride], op);
    }
    __syncthreads();
  }
#pragma unroll 1
  for (u32 at = threadIdx.x; at < count; at += blockDim.x) {
    output[at] = combined<Value, Addend>(slots[at], slots[at + core / 2 * stride], op);
  }
}

// Every thread of the block must call it: the number of barriers depends on the number of ranks alone.
static __device__ __forceinline__ void combine_slots(u64* slots, const Gathered& gathered, u64 output) {
  if (gathered.type == FLOAT64) combine_typed_slots<double, double>((double*)slots, gathered, (double*)output);
  else if (gathered.type == FLOAT32) combine_typed_slots<float, float>((float*)slots, gathered, (float*)output);
  else if (gathered.type == INT32) combine_typed_slots<int, u32>((int*)slots, gathered, (int*)output);
  else if (gathered.type == INT64) combine_typed_slots<i64, u64>((i64*)slots, gathered, (i64*)output);
  else combine_typed_slots<u64, u64>(slots, gathered, (u64*)output);
}
