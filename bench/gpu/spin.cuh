// What the kernels that wait for another rank share.
#pragma once

#include <cstdint>

namespace bench {

// Gives the next number of a sequence that lives on the device, where a replayed graph would advance it too. Every
// thread of a block calls this, and no other block uses the counter.
template <class Number>
__device__ Number next_number(Number *counter) {
  const Number number = *counter + 1;
  __syncthreads();
  if (threadIdx.x == 0) *counter = number;
  return number;
}

__device__ inline uint64_t nanoseconds_now() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Polls until `arrived`, or for 5 s, so that a dead peer leaves no kernel behind. It then sets `*gave_up`, which is
// in pinned host memory and cuts every later wait short. A wait of the usual length pays only for the count.
template <class Arrived>
__device__ void spin_until(Arrived arrived, volatile int *gave_up) {
  constexpr unsigned polls_between_looks = 1024;
  constexpr int64_t patience_ns = 5'000'000'000;
  uint64_t began = 0;
  for (unsigned polls = 1; !arrived(); ++polls) {
    if (polls % polls_between_looks != 0) continue;
    if (began == 0) began = nanoseconds_now();
    if (int64_t(nanoseconds_now() - began) > patience_ns) *gave_up = 1;
    if (*gave_up) return;
  }
}

}  // namespace bench
