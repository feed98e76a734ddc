// Moving and combining bytes.
#pragma once

#include "primitives.cuh"

enum { MAX_DIMS = 7, UNROLL = 4, STREAM_UNROLL = 8 };
enum CopyKind { MOVE, STREAM, COMBINE, STAMP, EXPECT, COUNTED, ACCUMULATE, ROUND };
enum Type { INT32 = 1, INT64, UINT64, FLOAT32, FLOAT64 };
enum Operator { SUM = 1, MIN, MAX };
// A short launch is mostly instruction latency, so the kernel is compiled once for each of these kinds of batch.
enum Variant { NOTHING, CONTIGUOUS, ONE_STREAM, ANYTHING, IRREGULAR };

// One end of a copy: runs of `run` contiguous bytes on a grid, entered `skip` bytes into their packed order.
struct Side {
  u64 address;
  u64 skip;
  u64 run;
  const u64* list;  // null, or with dims the offset of each run, or with none a count of up to extents[0] runs
  u32 dims;
  u32 channel;  // 1 + the staging channel whose current slot `address` is relative to, or 0
  u64 extents[MAX_DIMS];
  i64 strides[MAX_DIMS];
};

struct CopyTask {
  Side from;
  Side to;
  u64 bytes;
  u64 operand;  // COMBINE: the address of this rank's values. STAMP and EXPECT: the word. ACCUMULATE: targets.
  u32 first_block;
  u32 blocks;
  u32 label;  // EXPECT and COUNTED: what the alarm names
  u8 kind;
  u8 word;
  u8 type;
  u8 op;
  u64 operand_first;  // COMBINE: both partners must put the same operand on the left
};

// Takes the index along one axis off each of `rest`, and adds its share to the offset. With a loop here in place of the
// recursion, the compiler would unroll its caller's loop too.
template <typename Index, int N, int K = 0>
static __device__ __forceinline__ void take_axis(Index extent, u64 stride, Index (&rest)[N], u64 (&offsets)[N]) {
  const Index outer = rest[K] / extent;
  offsets[K] += u64(rest[K] - outer * extent) * stride;
  rest[K] = outer;
  if constexpr (K + 1 < N) take_axis<Index, N, K + 1>(extent, stride, rest, offsets);
}

// Where N positions of the packed order lie. They go through the axes together, so that their divisions overlap.
// Index is 32 bits wide whenever the message allows it, because 64-bit division is several times slower.
template <Variant VARIANT, typename Index, int N>
static __device__ __forceinline__ void offsets_of(const Side& side, const u64 (&positions)[N], u64 (&offsets)[N]) {
  Index rest[N];
#pragma unroll
  for (int k = 0; k < N; k++) {
    rest[k] = Index(side.skip + positions[k]);
    offsets[k] = side.dims == 0 ? side.skip + positions[k] : 0;
  }
  if (side.dims == 0) return;
  take_axis(Index(side.run), 1, rest, offsets);
  if (VARIANT == IRREGULAR && side.list) {
#pragma unroll
    for (int k = 0; k < N; k++) offsets[k] += side.list[rest[k]];
    return;
  }
#pragma unroll 1
  for (u32 dim = 0; dim + 1 < side.dims; dim++) take_axis(Index(side.extents[dim]), side.strides[dim], rest, offsets);
#pragma unroll
  for (int k = 0; k < N; k++) offsets[k] += u64(rest[k]) * u64(side.strides[side.dims - 1]);
}

template <Variant VARIANT, typename Index>
static __device__ __forceinline__ u64 offset_of(const Side& side, u64 position) {
  u64 offset[1];
  offsets_of<VARIANT, Index>(side, {position}, offset);
  return offset[0];
}

template <Variant VARIANT, typename Word, typename Index>
static __device__ __forceinline__ void move_strided(const CopyTask& copy, u64 from, u64 to, u64 thread, u64 threads) {
  // Only the usual cases are unrolled: the driver compiles this file when a communicator is first made.
  constexpr int BATCH = sizeof(Word) >= 4 && sizeof(Index) == 4 ? UNROLL : 1;
  const u64 step = threads * sizeof(Word), bytes = copy.bytes;
#pragma unroll 1
  for (u64 at = thread * sizeof(Word); at < bytes; at += BATCH * step) {
    u64 positions[BATCH], offsets[BATCH];
    Word held[BATCH] = {};
    // A position past the end would be looked up beyond an index list.
#pragma unroll
    for (int k = 0; k < BATCH; k++) positions[k] = at + k * step < bytes ? at + k * step : at;
    offsets_of<VARIANT, Index>(copy.from, positions, offsets);
#pragma unroll
    for (int k = 0; k < BATCH; k++) {
      if (at + k * step < bytes) held[k] = *(const Word*)(from + offsets[k]);
    }
    offsets_of<VARIANT, Index>(copy.to, positions, offsets);
#pragma unroll
    for (int k = 0; k < BATCH; k++) {
      if (at + k * step < bytes) *(Word*)(to + offsets[k]) = held[k];
    }
  }
}

template <typename Word, typename Index>
static __device__ __forceinline__ void move_contiguous(u64 from, u64 to, Index bytes, Index thread, Index threads) {
  const Word* source = (const Word*)from;
  Word* target = (Word*)to;
  const Index words = bytes / sizeof(Word);
  // Several loads are in flight before the first store, or large copies would not fill the memory bus.
#pragma unroll 1
  for (Index at = thread; at < words; at += UNROLL * threads) {
    Word held[UNROLL] = {};
#pragma unroll
    for (int k = 0; k < UNROLL; k++) {
      if (at + k * threads < words) held[k] = source[at + k * threads];
    }
#pragma unroll
    for (int k = 0; k < UNROLL; k++) {
      if (at + k * threads < words) target[at + k * threads] = held[k];
    }
  }
#pragma unroll 1
  for (Index at = words * sizeof(Word) + thread; at < bytes; at += threads) ((u8*)to)[at] = ((const u8*)from)[at];
}

// A block takes adjoining words, since pages of another process's memory are slow to look up.
static __device__ __forceinline__ void stream(const CopyTask& copy, u64 source, u64 target) {
  const Wide* from = (const Wide*)source;
  Wide* to = (Wide*)target;
  const u64 words = copy.bytes / sizeof(Wide), tile = STREAM_UNROLL * blockDim.x;
  const u32 in_tile = threadIdx.x / WARP * WARP * STREAM_UNROLL + threadIdx.x % WARP;
  const u64 first = (blockIdx.x - copy.first_block) * tile + in_tile;
#pragma unroll 1
  for (u64 at = first; at < words; at += copy.blocks * tile) {
    if (at + (STREAM_UNROLL - 1) * WARP >= words) {
#pragma unroll 1
      for (u64 rest = at; rest < words; rest += WARP) to[rest] = from[rest];
      break;
    }
    Wide held[STREAM_UNROLL];
#pragma unroll
    for (int k = 0; k < STREAM_UNROLL; k++) held[k] = load_once(from + at + k * WARP);
#pragma unroll
    for (int k = 0; k < STREAM_UNROLL; k++) store_once(to + at + k * WARP, held[k]);
  }
  if (first != 0) return;
#pragma unroll 1
  for (u64 at = words * sizeof(Wide); at < copy.bytes; at++) ((u8*)to)[at] = ((const u8*)from)[at];
}

static __device__ __forceinline__ bool needs_wide_index(const Side& side, u64 bytes) {
  u64 widest = side.run | (side.skip + bytes);
#pragma unroll 1
  for (u32 dim = 0; dim < side.dims; dim++) widest |= side.extents[dim];
  return side.dims != 0 && widest >> 32 != 0;
}

template <Variant VARIANT, typename Word>
static __device__ __forceinline__ void move(const CopyTask& copy, u64 from, u64 to, u32 thread, u32 threads) {
  if (VARIANT == CONTIGUOUS) {
    move_contiguous<Word, u32>(from + copy.from.skip, to + copy.to.skip, u32(copy.bytes), thread, threads);
  } else if (copy.from.dims == 0 && copy.to.dims == 0) {
    move_contiguous<Word, u64>(from + copy.from.skip, to + copy.to.skip, copy.bytes, thread, threads);
  } else if (needs_wide_index(copy.from, copy.bytes) || needs_wide_index(copy.to, copy.bytes)) {
    move_strided<VARIANT, Word, u64>(copy, from, to, thread, threads);
  } else {
    move_strided<VARIANT, Word, u32>(copy, from, to, thread, threads);
  }
}

template <typename Value>
static __device__ __forceinline__ bool has_sign_bit(Value value) {
  u8 bytes[sizeof value];
  memcpy(bytes, &value, sizeof value);
  return bytes[sizeof value - 1] >> 7;
}

// Addend is unsigned for integers, whose sums wrap. A NaN wins a minimum or maximum, so that it is not hidden.
// -0 is below +0, so that the result does not depend on which rank holds which.
template <typename Value, typename Addend>
static __device__ __forceinline__ Value combined(Value a, Value b, u32 op) {
  const bool takes_right = b != b || (a == b ? has_sign_bit(b) == (op == MIN) : op == MIN ? b < a : b > a);
  return op == SUM ? Value(Addend(a) + Addend(b)) : takes_right ? b : a;
}

template <typename Value, typename Addend>
static __device__ __forceinline__ void combine(const CopyTask& copy, u64 from, u64 to, u64 thread, u64 threads) {
  const Value* left = (const Value*)(copy.operand_first ? copy.operand : from);
  const Value* right = (const Value*)(copy.operand_first ? from : copy.operand);
#pragma unroll 1
  for (u64 at = thread; at < copy.bytes / sizeof(Value); at += threads) {
    ((Value*)to)[at] = combined<Value, Addend>(left[at], right[at], copy.op);
  }
}
