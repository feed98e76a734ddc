// The launches round NCCL's collective, each of one block.
#pragma once

#include "exact_sum.cuh"
#include "flagged.cuh"
#include "recursive_doubling.cuh"
#include "word_reader.cuh"

constexpr u32 NO_ROOT = ~0u;

struct ReductionJob {
  Status status;
  u64 input;
  u64 output;
  u64* rounded;  // not null: the output is the device's wide sum, which is rounded into this
  u64* cell;     // not null: NCCL only gathers. For a reduction it has a checksum and then a slot for each rank.
  u64* check_word;  // not null: a second sum vouches for the collective
  u64 signature;
  Gathered gathered;
  u32 bytes;  // of one rank's values
  u32 rank;
  u32 marks;
  u32 root;  // of a broadcast that is gathered, or else NO_ROOT
};

static __device__ __forceinline__ u64 mixed(u64 word) {
  word = (word ^ word >> 32) * 0xd6e8feb86659fd93;
  word = (word ^ word >> 32) * 0xd6e8feb86659fd93;
  return word ^ word >> 32;
}

// It differs from one checked collective to the next, so that what an earlier one has left vouches for nothing.
static __device__ __forceinline__ u64 salt_of(const ReductionJob& job, u64 checked_before) {
  return mixed(job.signature + checked_before) | 1;
}

// The checksum is the salt once for each rank, and this for each word of the slots.
static __device__ __forceinline__ u64 term_of(u64 salt, u32 index, u64 word) { return mixed(mixed(salt + index) ^ word); }

// A 64-bit atomic in shared memory is a loop of swaps, so one from every thread would take 10 us.
static __device__ __forceinline__ u64 sum_over_block(u64 term) {
  __shared__ u64 sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  term = sum_over_warp(term);
  if (threadIdx.x % WARP == 0 && term != 0) atomicAdd(&sum, term);
  __syncthreads();
  return sum;
}

// The other ranks' slots are zero, so a sum of integers gathers every rank's bits unchanged.
extern "C" __global__ void gpuwire_copy_in(const ReductionJob job) {
  await_earlier_work();
  const u32 words = (job.bytes + UNIT_BYTES - 1) / UNIT_BYTES, own_slot = job.rank * words;
  const u32 all_words = job.cell ? job.gathered.ranks * words : 0;
  const Numbering numbering = threadIdx.x == 0 ? take_number(job.status, true) : Numbering{};
  const u64 checked_before = *(volatile u64*)&job.status.counters->checked_collectives;
  auto slots = read_words<1>(all_words, [&](u32 at) {
    return at - own_slot < words ? load_unit(job.input, job.bytes, (at - own_slot) * UNIT_BYTES) : 0;
  });
  if (threadIdx.x == 0) mark_reached(job.status, numbering);
  if (!job.cell) return;
  const u64 salt = salt_of(job, checked_before);
  u64 terms = 0;
  slots.for_each([&](u32 at, u64 word) {
    job.cell[1 + at] = word;
    if (at - own_slot < words) terms += term_of(salt, at, word);
  });
  terms = sum_over_block(terms);
  if (threadIdx.x == 0) job.cell[0] = salt + terms;
}

extern "C" __global__ void gpuwire_check_word(const ReductionJob job) {
  await_earlier_work();
  const u64 salt = salt_of(job, job.status.counters->checked_collectives);
  if (threadIdx.x == 0) *job.check_word = job.status.progress->failed ? 0 : salt;
}

extern "C" __global__ void gpuwire_copy_out(const ReductionJob job) {
  await_earlier_work();
  const u32 all_words = job.cell ? job.gathered.ranks * ((job.bytes + UNIT_BYTES - 1) / UNIT_BYTES) : 0;
  const u64 number = number_of(job.status), checked_before = *(volatile u64*)&job.status.counters->checked_collectives;
  auto slots = read_words<1>(all_words, [&](u32 at) { return job.cell[1 + at]; });
  const u64 salt = salt_of(job, checked_before);
  u64 terms = 0;
  if (job.cell) {
    slots.for_each([&](u32 at, u64 word) { terms += term_of(salt, at, word); });
    terms = sum_over_block(terms);
    combine_slots(job.cell + 1, job.gathered, job.output);
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (job.rounded) round_wide_sum(job.status.counters, job.rounded);
  if (u64* check = job.cell ? job.cell : job.check_word) {
    expect(check, salt * job.gathered.ranks + terms, 0, job.status);
    job.status.counters->checked_collectives = checked_before + 1;
  }
  mark_done(job.status, number, job.marks);
}
