// gpuwire's kernel: a batch of copies, then the marks that tell the host and the peers how far the stream is.
// ../kernel.rs mirrors the structs here and in the headers. After a change to any of them, run scripts/make-ptx.py.
// Tests also run these files on a CPU, with one thread a block.

#include "copies.cuh"
#include "exact_sum.cuh"
#include "flagged_collective.cuh"
#include "flagged_exchange.cuh"
#include "gathered_blocks.cuh"
#include "irregular.cuh"
#include "progress.cuh"
#include "reduction.cuh"

enum { INLINE_COPIES = 2 };

#ifdef __CUDA_ARCH__
#define FOR_OWN_CHANNELS(channel) for (u32 channel = threadIdx.x; channel < SIGNALS; channel = SIGNALS)
#else
#define FOR_OWN_CHANNELS(channel) for (u32 channel = 0; channel < SIGNALS; channel++)
#endif

struct Launch {
  const CopyTask* table;  // null: the copies are inline
  const u32* owners;  // each block's copy; null when every copy has one block
  Status status;
  u32 copies;
  u32 marks;
  u32 early_blocks;  // not 0: so many blocks send, and the rest spin until those have, and the peers too
  u32 slot_bytes;
  u64 first_copys_blocks;
  u64 signal[2];  // a bit for each channel whose slot it fills, then for each whose slot it frees
  u64 await[2];   // likewise: after signalling, spin until all slots are freed, or the next one is filled
};

// A parameter of its own: every read of one whose address is taken goes to memory, and again after each fence.
struct Inline {
  CopyTask copies[INLINE_COPIES];
};

static __device__ __forceinline__ bool has_bit(const u64* bits, u32 bit) {
  return (bit < 64 ? bits[0] : bits[1]) >> (bit % 64) & 1;
}

static __device__ __forceinline__ u64 base_of(const Side& side, const Signal* signals, const Launch& launch) {
  return side.address + (side.channel != 0 && signals[side.channel - 1].count % 2 != 0 ? launch.slot_bytes : 0);
}

template <Variant VARIANT>
static __device__ __forceinline__ void perform(CopyTask& copy, const Signal* signals, const Launch& launch) {
  const u64 from = base_of(copy.from, signals, launch), to = base_of(copy.to, signals, launch);
  const u32 thread = (blockIdx.x - copy.first_block) * blockDim.x + threadIdx.x, threads = copy.blocks * blockDim.x;
  const bool is_counted = VARIANT == IRREGULAR && copy.kind == COUNTED;
  if (is_counted) {
    if (threadIdx.x == 0) apply_count(copy, from, to, launch.status);
    __syncthreads();
  }
  if (copy.kind == MOVE || is_counted) {
    if (copy.word == 16) move<VARIANT, Wide>(copy, from, to, thread, threads);
    else if (copy.word == 8) move<VARIANT, u64>(copy, from, to, thread, threads);
    else if (copy.word == 4) move<VARIANT, u32>(copy, from, to, thread, threads);
    else if (copy.word == 2) move<VARIANT, u16>(copy, from, to, thread, threads);
    else move<VARIANT, u8>(copy, from, to, thread, threads);
  } else if (VARIANT >= ANYTHING && copy.kind == STREAM) {
    stream(copy, from, to);
  } else if (VARIANT == IRREGULAR && copy.kind == ACCUMULATE) {
    if (copy.type == INT32) accumulate<int, u32>(copy, thread, threads);
    if (copy.type == INT64) accumulate<i64, u64>(copy, thread, threads);
    if (copy.type == UINT64) accumulate<u64, u64>(copy, thread, threads);
    if (copy.type == FLOAT32) accumulate<float, float>(copy, thread, threads);
    if (copy.type == FLOAT64) accumulate<double, double>(copy, thread, threads);
  } else if (VARIANT != IRREGULAR && copy.kind == COMBINE) {
    if (copy.type == INT32) combine<int, u32>(copy, from, to, thread, threads);
    if (copy.type == INT64) combine<i64, u64>(copy, from, to, thread, threads);
    if (copy.type == UINT64) combine<u64, u64>(copy, from, to, thread, threads);
    if (copy.type == FLOAT32) combine<float, float>(copy, from, to, thread, threads);
    if (copy.type == FLOAT64) combine<double, double>(copy, from, to, thread, threads);
  } else if (thread == 0) {
    if (VARIANT == IRREGULAR && copy.kind == ROUND) round_wide_sum(launch.status.counters, (u64*)to);
    if (copy.kind == STAMP) *(u64*)to = copy.operand;
    if (copy.kind == EXPECT) expect((u64*)from, copy.operand, copy.label, launch.status);
  }
}

static __device__ __forceinline__ const CopyTask* copy_of_this_block(const Launch& launch, const Inline& own) {
  if (launch.table) return launch.table + (launch.owners ? launch.owners[blockIdx.x] : blockIdx.x);
  return own.copies + (launch.copies > 1 && blockIdx.x >= launch.first_copys_blocks);
}

static __device__ __forceinline__ void publish(const Signal& signal, u64 count) {
  *(volatile u64*)signal.on_peer = count;
  // The top 16 bits are left alone: a failure sets them to release the waiting stream for good.
  // The low half goes first, so that a carry never shows too high a count.
  *(volatile u32*)signal.on_host = u32(count);
  if (u32(count) != 0) return;
  __threadfence_system();
  *(volatile u16*)(signal.on_host + 4) = u16(count >> 32);
}

// The last warps do it, and the first fetch the signals, so that the block waits for memory only once.
static __device__ __forceinline__ void fetch_copy(const Launch& launch, const Inline& own, CopyTask* copy) {
#pragma unroll 1
  for (u32 at = 8 * (blockDim.x - 1 - threadIdx.x); at < sizeof(CopyTask); at += 8 * blockDim.x) {
    *(u64*)((u8*)copy + at) = *(const u64*)((const u8*)copy_of_this_block(launch, own) + at);
  }
}

static __device__ __forceinline__ void fetch_signals(const Launch& launch, bool is_late, Signal* signals) {
  FOR_OWN_CHANNELS(channel) {
    const bool is_signalled = has_bit(launch.signal, channel);
    if (!is_signalled && !has_bit(launch.await, channel)) continue;
    const Signal signal = signals[channel] = launch.status.counters->signals[channel];
    if (is_late && is_signalled && channel >= FIRST_RECEIVING_CHANNEL) await_peer(signal, signal.count + 1, launch.status);
  }
}

// For the last block of the early ones, and for the last of the others. Only the second moves the counts on, so every
// block of a launch fetches the same ones.
static __device__ __forceinline__ void signal_peers(const Launch& launch, bool is_early, Signal* signals) {
  FOR_OWN_CHANNELS(channel) {
    if (!has_bit(launch.signal, channel)) continue;
    const u64 count = ++signals[channel].count;
    if (is_early == (launch.early_blocks != 0 && channel < FIRST_RECEIVING_CHANNEL)) publish(signals[channel], count);
    if (!is_early) launch.status.counters->signals[channel].count = count;
  }
}

static __device__ __forceinline__ void await_peers(const Launch& launch, const Signal* signals) {
  // All channels have been signalled first, or two ranks could wait for each other.
  __syncthreads();
  FOR_OWN_CHANNELS(channel) {
    const u64 ahead = channel >= FIRST_RECEIVING_CHANNEL;
    if (has_bit(launch.await, channel)) await_peer(signals[channel], signals[channel].count + ahead, launch.status);
  }
  __syncthreads();
}

template <Variant VARIANT>
static __device__ __forceinline__ void step(const Launch& launch, const Inline& own) {
  __shared__ CopyTask copy;
  __shared__ Signal signals[SIGNALS];
  __shared__ bool last;
  await_earlier_work();
  constexpr bool HAS_TABLE = VARIANT == CONTIGUOUS || VARIANT >= ANYTHING;
  Counters* counters = launch.status.counters;
  const u32 early_blocks = HAS_TABLE ? launch.early_blocks : 0;
  const bool is_early = HAS_TABLE && blockIdx.x < launch.early_blocks, is_late = early_blocks != 0 && !is_early;
  const bool has_signals = (launch.signal[0] | launch.signal[1]) != 0;
  const bool has_awaits = (launch.await[0] | launch.await[1]) != 0;
  // It has no channel, and so waits for no other fetch.
  const bool is_leader = threadIdx.x == (blockDim.x > SIGNALS ? SIGNALS : 0);

  if (VARIANT == ONE_STREAM) stream(own.copies[0], own.copies[0].from.address, own.copies[0].to.address);
  Numbering numbering{};
  if (is_leader) {
    const bool opens = launch.marks & OPEN && blockIdx.x == 0;
    if (launch.marks & (OPEN | CLOSE)) numbering = take_number(launch.status, opens);
    if (opens) mark_reached(launch.status, numbering);
    while (is_late && acquire(&counters->gate) == 0) {}
  }
  if (has_signals || has_awaits) fetch_signals(launch, is_late, signals);
  if (HAS_TABLE) {
    fetch_copy(launch, own, &copy);
    __syncthreads();
    perform<VARIANT>(copy, signals, launch);
  }
  if (!has_signals && !has_awaits && !(launch.marks & CLOSE)) return;

  if (VARIANT != NOTHING) {
    __syncthreads();
    const u32 blocks = is_early ? early_blocks : gridDim.x - early_blocks;
    if (blocks > 1) {
      if (is_leader) last = is_last_of(blocks, counters);
      __syncthreads();
      if (!last) return;
    }
  }
  // What earlier kernels wrote is already in order on this GPU. A replay's results are awaited only through its stream.
  const bool is_watched = has_signals || has_awaits || launch.status.captured == 0 || launch.marks & BEYOND_GPU;
  const bool needs_fence = (VARIANT != NOTHING && is_watched) || (has_signals && launch.marks & BEYOND_GPU);
  if (needs_fence && threadIdx.x <= SIGNALS) fence(launch.marks & BEYOND_GPU);
  if (has_signals) signal_peers(launch, is_early, signals);
  if (has_awaits && !is_early) await_peers(launch, signals);
  if (!is_leader) return;
  if (early_blocks != 0) *(volatile u64*)&counters->gate = is_early;
  if (launch.marks & CLOSE && !is_early) mark_done(launch.status, numbering.number, IS_FENCED);
}

// `blocks` is how many must fit a multiprocessor at once.
#define KERNEL(name, variant, blocks)                                                                                       \
  extern "C" __global__ void __launch_bounds__(256, blocks) name(const Launch launch, const __grid_constant__ Inline own) { \
    step<variant>(launch, own);                                                                                             \
  }

KERNEL(gpuwire_signal, NOTHING, 4)
KERNEL(gpuwire_contiguous, CONTIGUOUS, 5)
KERNEL(gpuwire_stream, ONE_STREAM, 4)
KERNEL(gpuwire_anything, ANYTHING, 4)
KERNEL(gpuwire_irregular, IRREGULAR, 4)
