// Sums floats into a wide integer, and rounds that once. src/model/exact_sum.rs describes the format.
//
// Each thread keeps its sum in a few doubles, whose rounding errors pass from one to the next. What is left over after
// the last, which is rare, goes into the block's digits. Only integers are added atomically, so no order shows.
#pragma once

#include "copies.cuh"
#include "progress.cuh"

enum { DIGITS = 68, POSITIVE_INFINITY = DIGITS, NEGATIVE_INFINITY, NEGATIVE_ZERO, NOT_NEGATIVE_ZERO };
enum { TERMS = 3, SUMMING_THREADS = 256 };
constexpr u64 SIGN = 1ull << 63, LEADING_BIT = 1ull << 52, INFINITE = 0x7ffull << 52;

// 2^960. Below it, no sum of 2^40 elements can overflow a double.
constexpr u64 LARGE = (1023ull + 960) << 52;

struct SumJob {
  const void* input;
  u64 count;
  Counters* counters;
  u64 type;
};

// A block's sum in shared memory, where only additions of 32 bits are quick. Each lane of a warp has its own digits, in a
// bank of its own, and has them twice: for what is positive and for what is negative.
struct BlockSum {
  u32 digits[2][DIGITS][WARP];
  u32 flags[WIDE_SUM_WORDS - DIGITS];
};

static __device__ __forceinline__ void deposit(double value, BlockSum* sum) {
  const u64 bits = same_bits<u64>(value), exponent = (bits & ~SIGN) >> 52, fraction = bits % LEADING_BIT;
  const bool is_negative = bits & SIGN;
  sum->flags[(bits == SIGN ? NEGATIVE_ZERO : NOT_NEGATIVE_ZERO) - DIGITS] = 1;
  if ((bits & INFINITE) == INFINITE) {
    if (fraction != 0 || !is_negative) sum->flags[POSITIVE_INFINITY - DIGITS] = 1;
    if (fraction != 0 || is_negative) sum->flags[NEGATIVE_INFINITY - DIGITS] = 1;
    return;
  }
  const u64 magnitude = exponent != 0 ? fraction | LEADING_BIT : fraction, position = exponent - (exponent != 0);
  u32 at = u32(position / 32), digit = u32(magnitude << position % 32);
  u64 rest = magnitude >> (32 - position % 32);
  const auto add_digit = [&] {
    rest += u32(atomicAdd(&sum->digits[is_negative][at++][threadIdx.x % WARP], digit) + digit) < digit;
    digit = u32(rest), rest >>= 32;
  };
  // A value spans three digits, and a carry out of the last is rare.
  add_digit(), add_digit(), add_digit();
#pragma unroll 1
  while (digit != 0) add_digit();
}

// The signed sum of one digit over the lanes.
static __device__ __forceinline__ i64 digit_of(const BlockSum& sum, u32 at) {
  i64 digit = 0;
#pragma unroll 4
  for (u32 turn = 0; turn < WARP; turn++) {
    const u32 lane = (turn + at) % WARP;
    digit += i64(sum.digits[0][at][lane]) - i64(sum.digits[1][at][lane]);
  }
  return digit;
}

// The first term starts as -0, and stays so only while nothing but -0 is added.
static __device__ __forceinline__ void add_exactly(double (&terms)[TERMS], double value, BlockSum* block) {
#pragma unroll
  for (int k = 0; k < TERMS; k++) {
    const double sum = terms[k] + value, taken = sum - terms[k];
    value = (terms[k] - (sum - taken)) + (value - taken);
    terms[k] = sum;
  }
  if (value != 0) deposit(value, block);
}

template <typename Value>
static __device__ __forceinline__ void add_elements(const SumJob& job, double (&terms)[TERMS], BlockSum* block) {
  const u64 threads = u64(gridDim.x) * blockDim.x;
#pragma unroll 1
  for (u64 at = blockIdx.x * blockDim.x + threadIdx.x; at - threadIdx.x % WARP < job.count; at += UNROLL * threads) {
    double held[UNROLL];
#pragma unroll
    for (int k = 0; k < UNROLL; k++) {
      held[k] = at + k * threads < job.count ? double(((const Value*)job.input)[at + k * threads]) : -0.0;
    }
#pragma unroll
    for (int k = 0; k < UNROLL; k++) {
      if ((same_bits<u64>(held[k]) & ~SIGN) < LARGE) add_exactly(terms, held[k], block);
      else deposit(held[k], block);
      reunite_warp();
    }
  }
}

// It adds to the device's wide sum. It is launched only for one element or more.
extern "C" __global__ void __launch_bounds__(SUMMING_THREADS) gpuwire_wide_sum(const SumJob job) {
  __shared__ BlockSum sum;
  __shared__ u64 words[WIDE_SUM_WORDS];
  __shared__ double passed[TERMS][SUMMING_THREADS];
  BlockSum* block = &sum;
  for (u32 at = threadIdx.x; at < sizeof sum / 4; at += blockDim.x) ((u32*)block)[at] = 0;
  __syncthreads();

  double terms[TERMS] = {-0.0};
  if (job.type == FLOAT32) add_elements<float>(job, terms, block);
  else add_elements<double>(job, terms, block);

  // In a tree, since all threads' terms would meet in the same few digits.
#pragma unroll 1
  for (u32 half = blockDim.x / 2; half > 0; half /= 2) {
#pragma unroll
    for (int k = 0; k < TERMS; k++) {
      if (threadIdx.x - half < half) passed[k][threadIdx.x] = terms[k];
    }
    __syncthreads();
#pragma unroll 1
    for (int k = 0; k < TERMS && threadIdx.x < half; k++) {
      const double term = passed[k][threadIdx.x + half];
      if (k == 0 || term != 0) add_exactly(terms, term, block);
    }
  }
#pragma unroll
  for (int k = 0; k < TERMS; k++) {
    if (threadIdx.x == 0 && (k == 0 || terms[k] != 0)) deposit(terms[k], block);
  }
  __syncthreads();

  for (u32 at = threadIdx.x; at < WIDE_SUM_WORDS; at += blockDim.x) {
    words[at] = at < DIGITS ? u64(digit_of(sum, at)) : sum.flags[at - DIGITS];
  }
  __syncthreads();

  // Each digit passes its carry on, which leaves room for those of all blocks and all ranks.
  for (u32 at = threadIdx.x; at < WIDE_SUM_WORDS; at += blockDim.x) {
    const u64 carry = at > 0 && at < DIGITS ? u64(i64(words[at - 1]) >> 32) : 0, word = u32(words[at]) + carry;
    if (word != 0) atomicAdd(&job.counters->wide_sum[at], word);
  }
}

// The bits of the double nearest to the magnitude of the digits, with ties to even.
static __device__ __forceinline__ u64 nearest_magnitude(const u64* words, bool is_negative) {
  // The three digits that end with the highest that is not 0, and whether any below them is not 0.
  u32 top = 0, high = 0, middle = 0, low = 0, below = 0;
  u32 last = 0, before_last = 0, earlier = 0;
  u64 carry = 0;
#pragma unroll 4
  for (u32 at = 0; at < DIGITS; at++) {
    const u64 total = is_negative ? carry - words[at] : carry + words[at];
    if (u32(total) != 0) top = at, high = u32(total), middle = last, low = before_last, below = earlier;
    earlier |= before_last, before_last = last, last = u32(total), carry = u64(i64(total) >> 32);
  }
  if (high == 0) return 0;
  const u32 zeros = u32(__clz(int(high))), length = 32 * top + 32 - zeros;
  const u64 leading = (u64(high) << 32 | middle) << zeros | u64(low) << zeros >> 32;
  if (length <= 53) return leading >> (64 - length);
  const u64 kept = leading >> 11, rest = leading % 2048;
  const bool rounds_up = rest + (kept % 2 != 0 || (below | low << zeros) != 0) > 1024;
  // The leading bit of `kept` adds 1 to the exponent, and so does a carry out of its fraction.
  const u64 bits = (u64(length - 53) << 52) + kept + rounds_up;
  return bits < INFINITE ? bits : INFINITE;
}

// For one thread: stores the double nearest to the device's wide sum, and clears that.
static __device__ __forceinline__ void round_wide_sum(Counters* counters, u64* sum) {
  u64* words = counters->wide_sum;
  i64 carry = 0;
#pragma unroll 17
  for (u32 at = 0; at < DIGITS; at++) carry = i64(u64(carry) + words[at]) >> 32;
  u64 bits = nearest_magnitude(words, carry < 0) | (carry < 0 ? SIGN : 0);
  if (words[NEGATIVE_ZERO] != 0 && words[NOT_NEGATIVE_ZERO] == 0) bits = SIGN;
  if (words[NEGATIVE_INFINITY] != 0) bits = INFINITE | SIGN;
  if (words[POSITIVE_INFINITY] != 0) bits = words[NEGATIVE_INFINITY] != 0 ? INFINITE | LEADING_BIT / 2 : INFINITE;
  *sum = bits;
#pragma unroll 8
  for (u32 at = 0; at < WIDE_SUM_WORDS; at++) words[at] = 0;
}
