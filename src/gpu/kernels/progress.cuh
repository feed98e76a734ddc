// What lasts from one launch to the next.
#pragma once

#include "primitives.cuh"

enum { SIGNALS = 128, FIRST_RECEIVING_CHANNEL = 64, WIDE_SUM_WORDS = 72, SENDS_BAD_COUNT = 1 << 23, OVERLAPPING_REPLAYS = (1 << 23) - 1 };
enum { LOG_ENTRIES = 1 << 17, LOG_OFFSET = 4096 };

// In host memory, where the watchdog reads it without a CUDA call. Replays of the caller's graphs have one of their own,
// which their log follows, and their own counters.
struct Progress {
  u64 reached;
  u64 done;
  u64 alarm;
  u64 failed;
  u64 bad_count;  // these two go with an alarm that has SENDS_BAD_COUNT
  u64 capacity;
  u64 entries_read;
};

// A channel's count of slots goes to host memory, where streams wait for it, and to the peer's GPU, where kernels do.
struct Signal {
  u64 on_host;
  u64 on_peer;
  const u64* from_peer;
  u64 count;
};

// In device memory. Operations run one at a time, so a replayed graph finds its number here.
struct Counters {
  u64 done;
  u64 gate;  // not 0 from when a launch's early blocks have sent until it ends
  u32 finished_blocks;
  u32 alarms;
  u64 checked_collectives;
  u64 replays_begun;
  u64 has_given_up;  // a replay has, on a wait
  u64 last_waiting;  // the last operation that has told the host of a wait
  Signal signals[SIGNALS];
  u64 wide_sum[WIDE_SUM_WORDS];  // zero between operations
};

// Bits of a launch's marks: it begins an operation, or ends one; the host or another GPU may read what it writes.
enum Mark { OPEN = 1, CLOSE = 2, BEYOND_GPU = 4, IS_FENCED = 32, ENDS_BY_EVENT = 64 };

// Where a launch tells of its operation.
struct Status {
  Counters* counters;
  volatile Progress* progress;
  u64 number;  // 0 in a graph, where it is the one after the last
  u64 captured;  // not 0: the id of an operation in a graph of the caller's
};

static __device__ __forceinline__ u64 number_of(const Status& status) {
  return status.number != 0 ? status.number : status.counters->done + 1;
}

static __device__ __forceinline__ bool is_last_of(u32 blocks, Counters* counters) {
  __threadfence();
  if (atomicAdd(&counters->finished_blocks, 1u) != blocks - 1) return false;
  counters->finished_blocks = 0;
  return true;
}

static __device__ __forceinline__ void await_peer(const Signal& signal, u64 count, const Status& status) {
  const volatile u64& failed = status.progress->failed;
  for (u32 tries = 1; acquire(signal.from_peer) < count && (tries % 256 != 0 || !failed); tries++) {}
}

// Only the first alarm is raised.
static __device__ __forceinline__ bool claims_alarm(const Status& status) {
  return atomicAdd(&status.counters->alarms, 1u) == 0;
}

// A replay stays where it is until the host has failed the communicator. Thousands more could run before the host looks,
// and no rank would remember what it had posted.
static __device__ __noinline__ void raise_alarm(u32 label, Status status) {
  status.progress->alarm = number_of(status) << 24 | label;
  __threadfence_system();
  while (status.captured != 0 && !status.progress->failed) __nanosleep(1000);
}

struct Numbering {
  u64 number;
  u64 replays_before;  // that have begun
};

// For one thread of the launch that begins an operation, or with `opens` false for any.
static __device__ __forceinline__ Numbering take_number(const Status& status, bool opens) {
  const bool is_counted = opens && status.captured != 0;
  const u64 replays_before = is_counted ? atomicAdd(&status.counters->replays_begun, 1ull) : 0;
  return {number_of(status), replays_before};
}

// Reading the host's memory is slow, so a replay looks for room in the log only now and then, and for many at once.
static __device__ __forceinline__ void mark_reached(const Status& status, Numbering numbering) {
  constexpr u64 AT_ONCE = LOG_ENTRIES / 8;
  const u64 number = numbering.number;
  volatile Progress* progress = status.progress;
  if (status.captured == 0) {
    progress->reached = number;
    return;
  }
  if (numbering.replays_before != number - 1 && claims_alarm(status)) raise_alarm(OVERLAPPING_REPLAYS, status);
  while (number % AT_ONCE == 0 && number + AT_ONCE > progress->entries_read + LOG_ENTRIES && !progress->failed) {
    __nanosleep(1000);
  }
  ((volatile u64*)progress)[LOG_OFFSET / 8 + number % LOG_ENTRIES] = number << 24 | status.captured;
}

// It orders what the block has written before the mark, unless `marks` says that this is done. What a replay writes on this
// GPU needs no such order, since it is awaited only through its stream.
//
// A write to host memory delays the next kernel by over a microsecond, so an event may take its place. But a watchdog that
// has heard of a wait must hear of its end with no CUDA call.
static __device__ __forceinline__ void mark_done(const Status& status, u64 number, u32 marks) {
  if (!(marks & ENDS_BY_EVENT) || *(volatile u64*)&status.counters->last_waiting == number) {
    if (!(marks & IS_FENCED) && (status.captured == 0 || marks & BEYOND_GPU)) fence(marks & BEYOND_GPU);
    status.progress->done = number;
  }
  status.counters->done = number;
}

static __device__ __forceinline__ void expect(u64* word, u64 expected, u32 label, const Status& status) {
  const u64 found = *word;
  *word = ~expected;  // so that this word cannot vouch for the next replay too
  if (found != expected && claims_alarm(status)) raise_alarm(label, status);
}

static __device__ __forceinline__ void reject_count(u64 count, u64 capacity, u32 label, const Status& status) {
  if (!claims_alarm(status)) return;
  status.progress->bad_count = count;
  status.progress->capacity = capacity;
  __threadfence_system();
  raise_alarm(label, status);
}
