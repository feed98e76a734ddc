// Flagged stores: how small data reaches another rank's inbox with no fence and no separate signal.
//
// A unit is 8 bytes of data in two words, each of which holds 4 of them and the low half of its frame's sequence number.
// The receiver polls the words themselves, so nothing relies on the order of two stores.
#pragma once

#include "progress.cuh"

enum { UNIT_BYTES = 8, MAX_LOCAL_RANKS = 64, TRIES_BETWEEN_CHECKS = 128, FRAMES_BETWEEN_SCRUBS = 256 };

// What a rank keeps for one rank of its host. Each of the four areas has room for two frames, which alternate.
struct Link {
  u64 taken;  // the peer writes it: how many of this rank's frames it has finished with
  u64 sent;
  u64 received;
  u64* peers_taken;
  Wide* outgoing;
  Wide* incoming;
  Wide* collective_outgoing;
  Wide* collective_incoming;
};

// The start of a rank's inbox.
struct InboxHead {
  Link links[MAX_LOCAL_RANKS];
  u64 collectives;
};

// For a wait that has lasted. Only now does the watchdog need to know of the operation.
static __device__ __noinline__ bool keeps_waiting(Status status) {
  const u64 number = number_of(status);
  status.progress->reached = number;
  *(volatile u64*)&status.counters->last_waiting = number;
  __nanosleep(20);
  if (!status.progress->failed) return true;
  if (status.captured != 0) status.counters->has_given_up = 1;
  return false;
}

static __device__ __forceinline__ void send_unit(Wide* to, u64 value, u64 sequence) {
  store_shared_pair(to, Wide{sequence << 32 | u32(value), sequence << 32 | value >> 32});
}

// False if the communicator has failed first.
static __device__ __forceinline__ bool receive_unit(const Wide* from, u64 sequence, const Status& status, u64& value) {
#pragma unroll 1
  for (u32 tries = 1;; tries++) {
    const Wide pair = load_shared_pair(from);
    value = pair.high << 32 | u32(pair.low);
    if (pair.low >> 32 == u32(sequence) && pair.high >> 32 == u32(sequence)) return true;
    if (tries % TRIES_BETWEEN_CHECKS == 0 && !keeps_waiting(status)) return false;
  }
}

// A frame's first unit is the signature of its envelope.
static __device__ __forceinline__ void check_signature(const Wide* from, u64 sequence, u64 expected, u32 peer,
                                                       const Status& status) {
  u64 found;
  if (receive_unit(from, sequence, status, found) && found != expected && claims_alarm(status)) raise_alarm(peer, status);
}

// A word that no frame has reached for 2^32 frames would pass for fresh. So the receiver goes round its area, of under
// 2^20 words, and gives old words the number of a finished frame. The swap fails if the sender has just stored there.
static __device__ __forceinline__ void scrub(Wide* area, u32 units, u64 sequence) {
  if (sequence % FRAMES_BETWEEN_SCRUBS != 0) return;
  u64* word = (u64*)area + u32(sequence / FRAMES_BETWEEN_SCRUBS) % (2 * units);
  const u64 found = *(volatile u64*)word;
  if (int(u32(sequence) - u32(found >> 32)) > 1 << 28) atomicCAS(word, found, (sequence - 2) << 32);
}

// For a unit that is not aligned, or not whole. `locate` gives the address of a byte of it.
template <typename Locate>
static __device__ __forceinline__ u64 load_in_parts(u32 bytes, bool has_whole_words, Locate locate) {
  u64 value = 0;
#pragma unroll 1
  for (u32 at = 0; at < bytes; at += has_whole_words ? 4 : 1) {
    value |= u64(has_whole_words ? *(const u32*)locate(at) : *(const u8*)locate(at)) << 8 * at;
  }
  return value;
}

template <typename Locate>
static __device__ __forceinline__ void store_in_parts(u32 bytes, bool has_whole_words, u64 value, Locate locate) {
#pragma unroll 1
  for (u32 at = 0; at < bytes; at += has_whole_words ? 4 : 1) {
    if (has_whole_words) *(u32*)locate(at) = u32(value >> 8 * at);
    else *(u8*)locate(at) = u8(value >> 8 * at);
  }
}

static __device__ __forceinline__ u32 bytes_in_unit(u32 bytes, u32 position) {
  return bytes - position < UNIT_BYTES ? bytes - position : u32(UNIT_BYTES);
}

// The unit that starts `position` bytes into contiguous memory of `bytes` bytes.
static __device__ __forceinline__ u64 load_unit(u64 address, u32 bytes, u32 position) {
  const u32 own = bytes_in_unit(bytes, position);
  if ((address | own) % UNIT_BYTES == 0) return *(const u64*)(address + position);
  return load_in_parts(own, (address | own) % 4 == 0, [=](u32 at) { return address + position + at; });
}

static __device__ __forceinline__ void store_unit(u64 address, u32 bytes, u32 position, u64 value) {
  const u32 own = bytes_in_unit(bytes, position);
  if ((address | own) % UNIT_BYTES == 0) *(u64*)(address + position) = value;
  else store_in_parts(own, (address | own) % 4 == 0, value, [=](u32 at) { return address + position + at; });
}
