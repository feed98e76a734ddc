// The launches round NCCL's collective, each of one block.
#pragma once

#include "copies.cuh"
#include "exact_sum.cuh"
#include "progress.cuh"

// In device memory, so that a graph need not change with its buffers.
struct Arguments {
  const u32* input;
  u32* output;
  u64 words;  // 0 if NCCL works on the buffers themselves
  u64 check_word;   // 0 if there is none
  u64 is_beyond_gpu;
  u64* rounded;  // not null: the output is the device's wide sum, which is rounded into this
};

struct ReductionJob {
  const Arguments* arguments;
  u32* cell;  // it has a word for each thread
  u64* check_word;
  u64 ranks;
  Counters* counters;
  volatile Progress* progress;
  u32 gathered;  // not 0: NCCL only gathers so many floats, into a slot of the cell for each rank
  u32 rank;
  u32 type;
  u32 op;
};

// Combines the slots as the ranks would in recursive doubling, which gives the same bits. There are two at least.
// Every thread of the block must call it: the number of barriers depends on the job alone.
template <typename Value>
static __device__ __forceinline__ void combine_slots(const ReductionJob& job, u32* output) {
  Value* slots = (Value*)job.cell;
  const u32 count = job.gathered, ranks = u32(job.ranks);
  u32 core = 2;
  while (2 * core <= ranks) core *= 2;
  if (ranks > core) {
#pragma unroll 1
    for (u32 at = threadIdx.x; at < (ranks - core) * count; at += blockDim.x) {
      slots[at] = combined<Value, Value>(slots[at], slots[at + core * count], job.op);
    }
    __syncthreads();
  }
#pragma unroll 1
  for (u32 distance = 1; distance < core / 2; distance *= 2) {
#pragma unroll 1
    for (u32 at = threadIdx.x; at < core / (2 * distance) * count; at += blockDim.x) {
      const u32 low = at / count * 2 * distance * count + at % count;
      slots[low] = combined<Value, Value>(slots[low], slots[low + distance * count], job.op);
    }
    __syncthreads();
  }
#pragma unroll 1
  for (u32 at = threadIdx.x; at < count; at += blockDim.x) {
    ((Value*)output)[at] = combined<Value, Value>(slots[at], slots[at + core / 2 * count], job.op);
  }
}

static __device__ __forceinline__ void copy_cell(const ReductionJob& job, const Arguments& arguments) {
  // Read whether needed or not, so that it does not wait for the arguments.
  const u32 first = *(volatile u32*)&job.cell[threadIdx.x];
  if (threadIdx.x < arguments.words) arguments.output[threadIdx.x] = first;
#pragma unroll 1
  for (u32 at = threadIdx.x + blockDim.x; at < arguments.words; at += blockDim.x) arguments.output[at] = job.cell[at];
}

extern "C" __global__ void gpuwire_copy_in(const ReductionJob job) {
  const Arguments arguments = *job.arguments;
  const u64 done = job.counters->done;
  // The other ranks' slots are zero, so a sum of integers gathers every rank's bits unchanged.
  const u32 words = u32(arguments.words), slots = job.gathered != 0 ? u32(job.ranks) : 1;
  const u32 own_slot = job.gathered != 0 ? job.rank * words : 0;
#pragma unroll 1
  for (u32 at = threadIdx.x; at < slots * words; at += blockDim.x) {
    job.cell[at] = at - own_slot < words ? arguments.input[at - own_slot] : 0;
  }
  if (threadIdx.x == 0) job.progress->reached = done + 1;
}

extern "C" __global__ void gpuwire_check_word(const ReductionJob job) {
  if (threadIdx.x == 0) *job.check_word = job.progress->failed ? 0 : job.arguments->check_word;
}

extern "C" __global__ void gpuwire_copy_out(const ReductionJob job) {
  // These two reads are in flight together with those of the cell.
  const Arguments arguments = *job.arguments;
  const u64 number = job.counters->done + 1;
  if (job.gathered == 0) copy_cell(job, arguments);
  else if (job.type == FLOAT32) combine_slots<float>(job, arguments.output);
  else combine_slots<double>(job, arguments.output);
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (arguments.rounded) round_wide_sum(job.counters, arguments.rounded);
  if (arguments.check_word != 0) expect(job.check_word, arguments.check_word * job.ranks, 0, job.counters, job.progress);
  fence(arguments.is_beyond_gpu);
  job.progress->done = number;
  job.counters->done = number;
}
