// Counted messages, and accumulation.
#pragma once

#include "copies.cuh"
#include "progress.cuh"

// For one thread of each block: cuts the block's copy down to the bytes within the count. An end with no list is packed,
// and has two words before it, for the count and for those bytes. A bad count is passed on, so that its receiver fails.
static __device__ __forceinline__ void apply_count(CopyTask& copy, u64 from, u64 to, const Status& status) {
  const bool is_sent = copy.from.list != nullptr;
  const Side& array = is_sent ? copy.from : copy.to;
  const u64 count = is_sent ? *copy.from.list : ((const u64*)from)[-2], capacity = array.extents[0];
  const u64 end = count <= capacity ? count * array.run : 0;
  if (end < array.skip + copy.bytes) copy.bytes = end > array.skip ? end - array.skip : 0;
  if (blockIdx.x != copy.first_block) return;
  if (!copy.to.list) ((Wide*)to)[-1] = Wide{count, copy.bytes};
  if (copy.to.list && count <= capacity) *const_cast<u64*>(copy.to.list) = count;
  if (count > capacity) reject_count(count, capacity, is_sent ? copy.label | SENDS_BAD_COUNT : copy.label, status);
}

// The NaN that the host gives for any sum that has one.
template <typename Value>
static __device__ __forceinline__ Value quiet_nan() {
  if constexpr (sizeof(Value) == 4) return same_bits<Value>(0x7fc00000u);
  else return same_bits<Value>(0x7ff8ull << 48);
}

// `to.list` has the address of each target, and where its contributions end in `from.list`. Each of those is the address
// of a value, with the operator in its two lowest bits.
template <typename Value, typename Addend>
static __device__ __forceinline__ void accumulate(const CopyTask& copy, u64 thread, u64 threads) {
#pragma unroll 1
  for (u64 at = thread; at < copy.operand; at += threads) {
    const u64* entry = copy.to.list + 2 * at;
    Value value = *(const Value*)entry[0];
#pragma unroll 1
    for (u64 next = at == 0 ? 0 : entry[-1], end = entry[1]; next < end; next++) {
      const u64 source = copy.from.list[next];
      const u32 op = source & 3;
      value = combined<Value, Addend>(value, *(const Value*)(source - op), op);
      if (op == SUM && value != value) value = quiet_nan<Value>();
    }
    *(Value*)entry[0] = value;
  }
}
