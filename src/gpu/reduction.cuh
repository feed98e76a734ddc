// The launches round NCCL's reduction, each of one block.
#pragma once

#include "progress.cuh"

// In device memory, so that a graph need not change with its buffers.
struct Script {
  const u32* input;
  u32* output;
  u64 words;  // 0 if NCCL works on the buffers themselves
  u64 seal;   // 0 if there is none
  u64 is_beyond_gpu;
};

struct Reducing {
  const Script* script;
  u32* cell;  // it has a word for each thread
  u64* seal;
  u64 ranks;
  Tally* tally;
  volatile Progress* progress;
};

extern "C" __global__ void gpuwire_copy_in(const Reducing job) {
  const Script script = *job.script;
  const u64 done = job.tally->done;
#pragma unroll 1
  for (u32 at = threadIdx.x; at < script.words; at += blockDim.x) job.cell[at] = script.input[at];
  if (threadIdx.x == 0) job.progress->reached = done + 1;
}

extern "C" __global__ void gpuwire_seal(const Reducing job) {
  if (threadIdx.x == 0) *job.seal = job.progress->failed ? 0 : job.script->seal;
}

extern "C" __global__ void gpuwire_copy_out(const Reducing job) {
  // These three reads are in flight together.
  const Script script = *job.script;
  const u64 number = job.tally->done + 1;
  const u32 first = *(volatile u32*)&job.cell[threadIdx.x];
  if (threadIdx.x < script.words) script.output[threadIdx.x] = first;
#pragma unroll 1
  for (u32 at = threadIdx.x + blockDim.x; at < script.words; at += blockDim.x) script.output[at] = job.cell[at];
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (script.seal != 0) expect(job.seal, script.seal * job.ranks, 0, job.tally, job.progress);
  fence(script.is_beyond_gpu);
  job.progress->done = number;
  job.tally->done = number;
}
