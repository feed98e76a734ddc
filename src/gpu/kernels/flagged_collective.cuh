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

// One block. A thread takes one unit of one rank's frame at a time.
extern "C" __global__ void __launch_bounds__(512, 2) gpuwire_flagged_collective(const FlaggedCollective job) {
  SHARED_WORDS(slots, MAX_GATHERED_UNITS);
  await_earlier_work();
  const u32 data_units = (job.bytes + UNIT_BYTES - 1) / UNIT_BYTES, units = 1 + data_units;
  const u64 sequence = *(volatile u64*)&job.inbox->collectives + 1;
  const Numbering numbering = threadIdx.x == 0 ? take_number(job.status, job.marks & OPEN) : Numbering{};
  const auto has_data = [&](u32 rank) { return job.kind != BROADCAST || rank == job.root; };
  const auto deliver = [&](u32 rank, u32 unit, u64 value) {
    const u64 block = job.output + (job.kind == ALLGATHER ? u64(rank) * job.bytes : 0);
    if (job.kind == REDUCE) slots[rank * data_units + unit] = value;
    else store_unit(block, job.bytes, unit * UNIT_BYTES, value);
  };

#pragma unroll 1
  for (u32 at = threadIdx.x; at < job.gathered.ranks * units; at += blockDim.x) {
    const u32 peer = at / units, unit = at % units;
    if (unit != 0 && !has_data(job.rank)) continue;
    Wide* area = job.inbox->links[peer].collective_outgoing;
    const u64 value = unit == 0 ? job.signature : load_unit(job.input, job.bytes, (unit - 1) * UNIT_BYTES);
    if (peer != job.rank) send_unit(area + (sequence % 2 != 0 ? job.frame_units : 0) + unit, value, sequence);
    else if (unit != 0 && job.kind != BROADCAST) deliver(peer, unit - 1, value);
  }
  if (threadIdx.x == 0 && job.marks & OPEN) mark_reached(job.status, numbering);
#pragma unroll 1
  for (u32 at = threadIdx.x; at < job.gathered.ranks * units; at += blockDim.x) {
    const u32 peer = at / units, unit = at % units;
    if (peer == job.rank || (unit != 0 && !has_data(peer))) continue;
    Wide* area = job.inbox->links[peer].collective_incoming;
    const Wide* from = area + (sequence % 2 != 0 ? job.frame_units : 0) + unit;
    u64 value;
    if (unit == 0) {
      scrub(area, 2 * job.frame_units, sequence);
      check_signature(from, sequence, job.signature, peer, job.status);
    } else if (receive_unit(from, sequence, job.status, value)) {
      deliver(peer, unit - 1, value);
    } else {
      break;
    }
  }

  __syncthreads();
  if (job.kind == REDUCE) {
    combine_slots(slots, job.gathered, job.output);
    __syncthreads();
  }
  if (threadIdx.x != 0) return;
  job.inbox->collectives = sequence;
  if (job.marks & CLOSE) mark_done(job.status, numbering.number, job.marks);
}
