// The launches round NCCL's reduction, each of one block.
#pragma once

#include "progress.cuh"

// In device memory, so that a graph need not change with its buffers.
struct Arguments {
  const u32* input;
  u32* output;
  u64 words;  // 0 if NCCL works on the buffers themselves
  u64 check_word;   // 0 if there is none
  u64 is_beyond_gpu;
};

struct ReductionJob {
  const Arguments* arguments;
  u32* cell;  // it has a word for each thread
  u64* check_word;
  u64 ranks;
  Counters* counters;
  volatile Progress* progress;
};

extern "C" __global__ void gpuwire_copy_in(const ReductionJob job) {
  const Arguments arguments = *job.arguments;
  const u64 done = job.counters->done;
#pragma unroll 1
  for (u32 at = threadIdx.x; at < arguments.words; at += blockDim.x) job.cell[at] = arguments.input[at];
  if (threadIdx.x == 0) job.progress->reached = done + 1;
}

extern "C" __global__ void gpuwire_check_word(const ReductionJob job) {
  if (threadIdx.x == 0) *job.check_word = job.progress->failed ? 0 : job.arguments->check_word;
}

extern "C" __global__ void gpuwire_copy_out(const ReductionJob job) {
  // These three reads are in flight together.
  const Arguments arguments = *job.arguments;
  const u64 number = job.counters->done + 1;
  const u32 first = *(volatile u32*)&job.cell[threadIdx.x];
  if (threadIdx.x < arguments.words) arguments.output[threadIdx.x] = first;
#pragma unroll 1
  for (u32 at = threadIdx.x + blockDim.x; at < arguments.words; at += blockDim.x) arguments.output[at] = job.cell[at];
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (arguments.check_word != 0) expect(job.check_word, arguments.check_word * job.ranks, 0, job.counters, job.progress);
  fence(arguments.is_beyond_gpu);
  job.progress->done = number;
  job.counters->done = number;
}
