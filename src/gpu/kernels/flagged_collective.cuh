// A small collective among the ranks of one host, in one step: each sends a frame to every other, and waits for theirs.
//
// No rank begins a collective before all have begun the last, so the two halves of an area need no flow control.
#pragma once

#include "flagged.cuh"
#include "recursive_doubling.cuh"

enum { MAX_GATHERED_UNITS = 4096 };
enum CollectiveKind { REDUCE, BROADCAST, ALLGATHER };

struct FlaggedCollective {
  InboxHead* inbox;
  Status status;
  u64 input;
  u64 output;
  u64 signature;
  Gathered gathered;
  u32 bytes;  // of one rank's block
  u32 rank;
  u32 root;
  u32 kind;
  u32 frame_units;
  u32 marks;
};

// A unit of one rank's frame, and what it takes to send and receive it.
struct CollectiveUnit {
  u32 peer;
  u32 index;  // the signature is 0
  u64 sent;
  Wide* outgoing;
  Wide* incoming;
};

static __device__ __forceinline__ bool has_unit(const FlaggedCollective& job, u32 rank, u32 index) {
  return index == 0 || job.kind != BROADCAST || rank == job.root;
}

static __device__ __forceinline__ CollectiveUnit fetch_unit(const FlaggedCollective& job, u32 at, u32 units) {
  CollectiveUnit unit{at / units, at % units, job.signature, nullptr, nullptr};
  if (unit.peer >= job.gathered.ranks) return unit;
  const Link& link = job.inbox->links[unit.peer];
  unit.outgoing = link.collective_outgoing, unit.incoming = link.collective_incoming;
  if (unit.index != 0 && has_unit(job, job.rank, unit.index)) {
    unit.sent = load_unit(job.input, job.bytes, (unit.index - 1) * UNIT_BYTES);
  }
  return unit;
}

// One block. A thread takes one unit of one rank's frame at a time.
//
// Its time is that of the trips to memory which follow one another. So a thread's first loads all start together, the
// lanes poll together, and the last thread, which mostly has no unit, numbers the operation.
extern "C" __global__ void __launch_bounds__(512, 2) gpuwire_flagged_collective(const FlaggedCollective job) {
  SHARED_WORDS(slots, MAX_GATHERED_UNITS);
  await_earlier_work();
  const u32 data_units = (job.bytes + UNIT_BYTES - 1) / UNIT_BYTES, units = 1 + data_units;
  const u32 all_units = job.gathered.ranks * units;
  const u64 before = *(volatile u64*)&job.inbox->collectives;
  const CollectiveUnit first = fetch_unit(job, threadIdx.x, units);
  const bool is_last = threadIdx.x == blockDim.x - 1;
  const Numbering numbering = is_last ? take_number(job.status, job.marks & OPEN) : Numbering{};
  if (is_last && job.marks & OPEN) mark_reached(job.status, numbering);
  const u64 sequence = before + 1;
  const u32 half = sequence % 2 != 0 ? job.frame_units : 0;
  const auto deliver = [&](const CollectiveUnit& unit, u64 value) {
    const u64 block = job.output + (job.kind == ALLGATHER ? u64(unit.peer) * job.bytes : 0);
    if (job.kind == REDUCE) slots[unit.peer * data_units + unit.index - 1] = value;
    else store_unit(block, job.bytes, (unit.index - 1) * UNIT_BYTES, value);
  };

#pragma unroll 1
  for (u32 at = threadIdx.x; at < all_units; at += blockDim.x) {
    const CollectiveUnit unit = at == threadIdx.x ? first : fetch_unit(job, at, units);
    if (!has_unit(job, job.rank, unit.index)) continue;
    if (unit.peer != job.rank) send_unit(unit.outgoing + half + unit.index, unit.sent, sequence);
    else if (unit.index != 0 && job.kind != BROADCAST) deliver(unit, unit.sent);
  }
#pragma unroll 1
  for (u32 at = threadIdx.x; at < all_units; at += blockDim.x) {
    CollectiveUnit unit = first;
    if (at != threadIdx.x) unit = {at / units, at % units, 0, nullptr, job.inbox->links[at / units].collective_incoming};
    if (unit.peer == job.rank || !has_unit(job, unit.peer, unit.index)) continue;
    u64 value;
    if (!receive_unit(unit.incoming + half + unit.index, sequence, job.status, value)) break;
    if (unit.index != 0) deliver(unit, value);
    else if (value != job.signature && claims_alarm(job.status)) raise_alarm(unit.peer, job.status);
    else scrub(unit.incoming, 2 * job.frame_units, sequence);
  }

  __syncthreads();
  if (job.kind == REDUCE) {
    combine_slots(slots, job.gathered, job.output);
    __syncthreads();
  }
  if (!is_last) return;
  job.inbox->collectives = sequence;
  if (job.marks & CLOSE) mark_done(job.status, numbering.number, job.marks);
}
