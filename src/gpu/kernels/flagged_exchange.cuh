// One launch that packs and sends small frames, and receives and unpacks others.
//
// Every thread sends before it waits, and the grid is small enough to be resident at once. The first warp of a block
// looks after the frames, and each of the others takes chunks of messages.
#pragma once

#include "copies.cuh"
#include "flagged.cuh"

enum { CHUNK_UNITS = 32, INLINE_TABLE_WORDS = 32, SHARED_TABLE_WORDS = 2048 };
// Further bits of the marks.
enum { SENDS = 8, RECEIVES = 16 };

struct Frame {
  u64 signature;
  u32 link;
  u32 peer;
};

struct FlaggedMessage {
  u64 address;
  u32 bytes;
  u32 first_chunk;
  u32 first_unit;  // in its frame. A count is the unit before.
  u32 side;        // the word of the table at which its shape is, or 0 if it is contiguous
  u32 peer;
  u8 link;
  u8 word;
  u8 is_counted;
  u8 is_huge;  // the whole message, of which this may be a part, has 4 GiB or more
};

// The table has the frames, then the messages, each with those that are sent first, and then the shapes.
struct FlaggedExchange {
  InboxHead* inbox;
  const u64* table;  // null: it is inline
  Status status;
  u64 awaited_slots;  // a bit for each local rank: the launch ends when it has filled its next staging slot
  u32 table_words;
  u32 links;
  u32 frame_units;
  u32 marks;
  u32 frames[2];
  u32 messages[2];
  u32 chunks[2];
};

struct InlineTable {
  u64 words[INLINE_TABLE_WORDS];
};

// Waits until the frame before last has left the half that this one goes in.
static __device__ __forceinline__ bool await_room(const FlaggedExchange& job, const Link* links, u32 link) {
  const u64 sent = links[link].sent;
  if (links[link].taken + 1 >= sent) return true;
  // A rank otherwise tells what it has taken only when it next receives, and its senders may be waiting just as it is.
#pragma unroll 1
  for (u32 other = 0; other < job.links && threadIdx.x < WARP; other++) {
    if (links[other].received != 0) *(volatile u64*)links[other].peers_taken = links[other].received;
  }
#pragma unroll 1
  for (u32 tries = 1; *(volatile u64*)&job.inbox->links[link].taken + 1 < sent; tries++) {
    if (tries % TRIES_BETWEEN_CHECKS == 0 && !keeps_waiting(job.status)) return false;
  }
  return true;
}

template <bool IS_SEND>
static __device__ __forceinline__ Wide* frame_of(const FlaggedExchange& job, const Link& link, u64& sequence) {
  sequence = (IS_SEND ? link.sent : link.received) + 1;
  return (IS_SEND ? link.outgoing : link.incoming) + (sequence % 2 != 0 ? job.frame_units : 0);
}

static __device__ __forceinline__ u64 address_in(const FlaggedMessage& message, const Side& side, u32 position) {
  if (message.is_huge) return message.address + offset_of<IRREGULAR, u64>(side, position);
  return message.address + offset_of<IRREGULAR, u32>(side, position);
}

static __device__ __noinline__ u64 load_shaped(const FlaggedMessage& message, const Side& side, u32 position) {
  const auto locate = [&](u32 at) { return address_in(message, side, position + at); };
  if (message.word >= UNIT_BYTES) return *(const u64*)locate(0);
  return load_in_parts(bytes_in_unit(message.bytes, position), message.word == 4, locate);
}

static __device__ __noinline__ void store_shaped(const FlaggedMessage& message, const Side& side, u32 position, u64 value) {
  const auto locate = [&](u32 at) { return address_in(message, side, position + at); };
  if (message.word >= UNIT_BYTES) *(u64*)locate(0) = value;
  else store_in_parts(bytes_in_unit(message.bytes, position), message.word == 4, value, locate);
}

// Passes a count on, and gives the bytes of this part that are within it. A bad one travels too, so that its receiver fails.
template <bool IS_SEND>
static __device__ __noinline__ u32 counted_bytes(const FlaggedMessage& message, const Side& side, Wide* unit, u64 sequence,
                                                 bool is_first, Status status) {
  u64 count = IS_SEND ? *side.list : 0;
  if (!IS_SEND && !receive_unit(unit, sequence, status, count)) return 0;
  const bool is_good = count <= side.extents[0];
  if (is_first && !is_good) reject_count(count, side.extents[0], message.peer | (IS_SEND ? SENDS_BAD_COUNT : 0), status);
  if (is_first && IS_SEND) send_unit(unit, count, sequence);
  if (is_first && !IS_SEND && is_good) *const_cast<u64*>(side.list) = count;
  const u64 end = is_good ? count * side.run : 0;
  return end <= side.skip ? 0 : end - side.skip < message.bytes ? u32(end - side.skip) : message.bytes;
}

template <bool IS_SEND>
static __device__ __forceinline__ void move_messages(const FlaggedExchange& job, const Link* links, const u64* table,
                                                     u32 warp, u32 warps) {
  const FlaggedMessage* all = (const FlaggedMessage*)((const Frame*)table + job.frames[0] + job.frames[1]);
  const FlaggedMessage* messages = IS_SEND ? all : all + job.messages[0];
#pragma unroll 1
  for (u32 chunk = warp, index = 0; chunk < job.chunks[!IS_SEND]; chunk += warps) {
#pragma unroll 1
    for (u32 end = job.messages[!IS_SEND]; end - index > 1;) {
      const u32 middle = (index + end) / 2;
      if (messages[middle].first_chunk <= chunk) index = middle;
      else end = middle;
    }
    const FlaggedMessage& message = messages[index];
    if (IS_SEND && !await_room(job, links, message.link)) return;
    u64 sequence;
    Wide* units = frame_of<IS_SEND>(job, links[message.link], sequence) + message.first_unit;
    const Side& side = *(const Side*)(table + message.side);
    const u32 first = (chunk - message.first_chunk) * CHUNK_UNITS + threadIdx.x % WARP;
    u32 bytes = message.bytes;
    if (message.is_counted) bytes = counted_bytes<IS_SEND>(message, side, units - 1, sequence, first == 0, job.status);
    const bool is_shaped = message.side != 0 && !message.is_counted;
    for (u32 unit = first; unit < first + CHUNK_UNITS && unit * UNIT_BYTES < bytes; unit += WARP) {
      const u32 position = unit * UNIT_BYTES;
      u64 value;
      if (IS_SEND) {
        value = is_shaped ? load_shaped(message, side, position) : load_unit(message.address, bytes, position);
        send_unit(units + unit, value, sequence);
      } else {
        if (!receive_unit(units + unit, sequence, job.status, value)) return;
        if (is_shaped) store_shaped(message, side, position, value);
        else store_unit(message.address, bytes, position, value);
      }
    }
  }
}

// Earlier launches have finished with their frames, so saying that needs no fence.
static __device__ __forceinline__ void open_frames(const FlaggedExchange& job, const Link* links, const Frame* frames) {
#pragma unroll 1
  for (u32 at = threadIdx.x; at < job.frames[1]; at += WARP) {
    const Link& link = links[frames[job.frames[0] + at].link];
    *(volatile u64*)link.peers_taken = link.received;
  }
#pragma unroll 1
  for (u32 at = threadIdx.x; at < job.frames[0] && await_room(job, links, frames[at].link); at += WARP) {
    u64 sequence;
    Wide* frame = frame_of<true>(job, links[frames[at].link], sequence);
    send_unit(frame, frames[at].signature, sequence);
  }
}

static __device__ __forceinline__ void check_frames(const FlaggedExchange& job, const Link* links, const Frame* frames) {
#pragma unroll 1
  for (u32 at = job.frames[0] + threadIdx.x; at < job.frames[0] + job.frames[1]; at += WARP) {
    const Link& link = links[frames[at].link];
    u64 sequence;
    const Wide* frame = frame_of<false>(job, link, sequence);
    scrub(link.incoming, 2 * job.frame_units, sequence);
    check_signature(frame, sequence, frames[at].signature, frames[at].peer, job.status);
  }
}

// Only once every block has read the counts.
static __device__ __forceinline__ void count_frames(const FlaggedExchange& job, const Link* links, const Frame* frames) {
#pragma unroll 1
  for (u32 at = threadIdx.x; at < job.frames[0] + job.frames[1]; at += WARP) {
    const u32 link = frames[at].link;
    if (at < job.frames[0] && job.marks & SENDS) job.inbox->links[link].sent = links[link].sent + 1;
    if (at >= job.frames[0] && job.marks & RECEIVES) job.inbox->links[link].received = links[link].received + 1;
  }
}

static __device__ __forceinline__ void await_slots(const FlaggedExchange& job) {
#pragma unroll 1
  for (u32 link = threadIdx.x; link < job.links; link += WARP) {
    if (!(job.awaited_slots >> link & 1)) continue;
    const Signal signal = job.status.counters->signals[FIRST_RECEIVING_CHANNEL + link];
    await_peer(signal, signal.count + 1, job.status);
  }
}

extern "C" __global__ void __launch_bounds__(544, 2)
    gpuwire_flagged_exchange(const FlaggedExchange job, const __grid_constant__ InlineTable own) {
  SHARED_WORDS(shared, MAX_LOCAL_RANKS * sizeof(Link) / 8 + SHARED_TABLE_WORDS);
  __shared__ Numbering numbering;
  __shared__ bool last, has_given_up;
  await_earlier_work();
  const Link* links = (const Link*)shared;
  u64* shared_table = shared + job.links * sizeof(Link) / 8;
  // The first threads fetch the links, the last the table and one between them the number, so that the block waits for
  // memory only once.
  const bool is_table_shared = job.table_words <= SHARED_TABLE_WORDS;
#pragma unroll 1
  for (u32 at = blockDim.x - 1 - threadIdx.x; is_table_shared && at < job.table_words; at += blockDim.x) {
    shared_table[at] = (job.table ? job.table : own.words)[at];
  }
#pragma unroll 1
  for (u32 at = threadIdx.x; at < job.links * sizeof(Link) / 8; at += blockDim.x) {
    shared[at] = ((volatile u64*)job.inbox->links)[at];
  }
  if (threadIdx.x == blockDim.x / 2) {
    const u64 given_up = *(volatile u64*)&job.status.counters->has_given_up;
    numbering = take_number(job.status, job.marks & OPEN && blockIdx.x == 0);
    has_given_up = given_up != 0;
  }
  __syncthreads();

  const u64* table = is_table_shared ? shared_table : job.table;
  const Frame* frames = (const Frame*)table;
  // A block of one warp does both jobs.
  const u32 spare_warps = blockDim.x > WARP, data_warps = blockDim.x / WARP - spare_warps;
  const bool is_first_warp = threadIdx.x < WARP, moves_data = !is_first_warp || spare_warps == 0;
  const u32 warp = blockIdx.x * data_warps + threadIdx.x / WARP - spare_warps, warps = gridDim.x * data_warps;
  const bool minds_frames = is_first_warp && blockIdx.x == 0;
  if (job.marks & OPEN && minds_frames && threadIdx.x == 0) mark_reached(job.status, numbering);
  // A replay after a healthy destroy must not pass on a partial result, for nothing tells the peers of a failure.
  const bool sends = job.marks & SENDS && !has_given_up, receives = job.marks & RECEIVES && !has_given_up;
  if (sends && minds_frames) open_frames(job, links, frames);
  if (sends && moves_data) move_messages<true>(job, links, table, warp, warps);
  if (receives && minds_frames) check_frames(job, links, frames);
  if (job.awaited_slots != 0 && minds_frames) await_slots(job);
  if (receives && moves_data) move_messages<false>(job, links, table, warp, warps);

  __syncthreads();
  if (gridDim.x > 1) {
    if (threadIdx.x == 0) last = is_last_of(gridDim.x, job.status.counters);
    __syncthreads();
    if (!last) return;
  }
  if (is_first_warp) count_frames(job, links, frames);
  if (threadIdx.x == 0 && job.marks & CLOSE) mark_done(job.status, numbering.number, job.marks);
}
