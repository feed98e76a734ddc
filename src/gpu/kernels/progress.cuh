// What lasts from one launch to the next.
#pragma once

#include "primitives.cuh"

enum { SIGNALS = 128, WIDE_SUM_WORDS = 72, SENDS_BAD_COUNT = 1 << 23 };

// In host memory, where the watchdog reads it without a CUDA call.
struct Progress {
  u64 reached;
  u64 done;
  u64 alarm;
  u64 failed;
  u64 bad_count;  // these two go with an alarm that has SENDS_BAD_COUNT
  u64 capacity;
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
  Signal signals[SIGNALS];
  u64 wide_sum[WIDE_SUM_WORDS];  // zero between operations
};

// Only the first alarm is raised.
static __device__ __forceinline__ bool claims_alarm(Counters* counters) { return atomicAdd(&counters->alarms, 1u) == 0; }

static __device__ __forceinline__ void raise_alarm(u32 label, Counters* counters, volatile Progress* progress) {
  progress->alarm = (counters->done + 1) << 24 | label;
  __threadfence_system();
}

static __device__ __forceinline__ void expect(u64* word, u64 expected, u32 label, Counters* counters,
                                              volatile Progress* progress) {
  const u64 found = *word;
  *word = ~expected;  // so that this word cannot vouch for the next replay too
  if (found != expected && claims_alarm(counters)) raise_alarm(label, counters, progress);
}
