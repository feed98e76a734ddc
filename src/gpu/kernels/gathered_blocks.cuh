// The launches round NCCL's allgather, where it carries a small broadcast or allgather. Each is of one block.
//
// The cell has a slot for each rank: a checksum, and then the rank's block. In a broadcast only the root has a block, and
// the others' checksums show that they agree.
#pragma once

#include "reduction.cuh"

extern "C" __global__ void gpuwire_fill_slot(const ReductionJob job) {
  await_earlier_work();
  const u32 words = (job.bytes + UNIT_BYTES - 1) / UNIT_BYTES, slot = job.rank * (1 + words);
  const Numbering numbering = threadIdx.x == 0 ? take_number(job.status, true) : Numbering{};
  const u64 checked_before = *(volatile u64*)&job.status.counters->checked_collectives;
  auto block = read_words<UNROLL>(job.root == NO_ROOT || job.root == job.rank ? words : 0,
                                  [&](u32 at) { return load_unit(job.input, job.bytes, at * UNIT_BYTES); });
  if (threadIdx.x == 0) mark_reached(job.status, numbering);
  const u64 salt = salt_of(job, checked_before);
  u64 terms = 0;
  block.for_each([&](u32 at, u64 word) {
    job.cell[slot + 1 + at] = word;
    terms += term_of(salt, slot + 1 + at, word);
  });
  terms = sum_over_block(terms);
  if (threadIdx.x == 0) job.cell[slot] = salt + terms;
}

extern "C" __global__ void gpuwire_empty_slots(const ReductionJob job) {
  await_earlier_work();
  const u32 slot_words = 1 + (job.bytes + UNIT_BYTES - 1) / UNIT_BYTES;
  const u64 number = number_of(job.status), checked_before = *(volatile u64*)&job.status.counters->checked_collectives;
  auto slots = read_words<UNROLL>(job.gathered.ranks * slot_words, [&](u32 at) { return job.cell[at]; });
  const u64 salt = salt_of(job, checked_before);
  u64 unexplained = 0;
  slots.for_each([&](u32 at, u64 word) {
    const u32 rank = at / slot_words, index = at % slot_words;
    if (index == 0) {
      unexplained += word - salt;
    } else if (job.root == NO_ROOT || job.root == rank) {
      unexplained -= term_of(salt, at, word);
      const u64 block = job.output + (job.root == NO_ROOT ? u64(rank) * job.bytes : 0);
      if (job.root != job.rank) store_unit(block, job.bytes, (index - 1) * UNIT_BYTES, word);
    }
  });
  unexplained = sum_over_block(unexplained);
  if (threadIdx.x != 0) return;
  if (unexplained != 0 && claims_alarm(job.status)) raise_alarm(0, job.status);
  job.status.counters->checked_collectives = checked_before + 1;
  mark_done(job.status, number, job.marks);
}
