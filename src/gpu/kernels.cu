// gpuwire's one kernel: a batch of copies, then the marks that tell the host and the peers how far the stream is.
// kernel.rs mirrors these structs. After a change, run scripts/make-ptx.py.
// Every loop strides by blockDim, so that tests can also run this file on a CPU with one thread a block.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

enum { MAX_DIMS = 7, INLINE_COPIES = 2, SIGNALS = 128, FIRST_RECEIVING_LANE = 64, UNROLL = 4 };
enum Action { MOVE, COMBINE, STAMP, SEAL, EXPECT };
enum Mark { OPEN = 1, CLOSE = 2, BEYOND_GPU = 4 };
enum Type { INT32 = 1, INT64, UINT64, FLOAT32, FLOAT64 };
enum Operation { SUM = 1, MIN, MAX };

// One end of a copy: runs of `run` contiguous bytes on a grid, entered `skip` bytes into their packed order.
struct Side {
  u64 address;
  u64 skip;
  u64 run;
  u32 dims;
  u32 lane;  // 1 + the staging lane whose current slot `address` is relative to, or 0
  u64 extents[MAX_DIMS];
  i64 strides[MAX_DIMS];
};

struct Copy {
  Side from;
  Side to;
  u64 bytes;
  u64 operand;  // COMBINE: the address of this rank's values. STAMP, SEAL and EXPECT: the word.
  u32 first_block;
  u32 blocks;
  u32 label;  // EXPECT: what the alarm names
  u8 action;
  u8 word;
  u8 type;
  u8 operation;
  u64 operand_first;  // COMBINE: both partners must put the same operand on the left
};

// In host memory, where the watchdog reads it without a CUDA call.
struct Progress {
  u64 reached;
  u64 done;
  u64 alarm;
  u64 failed;
};

// A lane's count of slots goes to host memory, where streams wait for it, and to the peer's GPU, where kernels do.
struct Signal {
  u64 on_host;
  u64 on_peer;
  const volatile u64* from_peer;
  u64 count;
};

// In device memory. Operations run one at a time, so a replayed graph finds its number here.
struct Tally {
  u64 done;
  u64 gate;
  u32 finished_blocks;
  u32 alarms;
  Signal signals[SIGNALS];
};

struct Launch {
  const Copy* table;  // null: the copies are inline
  const u32* owners;  // each block's copy; null when every copy has one block
  Tally* tally;
  volatile Progress* progress;
  u32 copies;
  u32 marks;
  u32 early_blocks;  // not 0: so many blocks send, and the rest receive once those have opened the gate
  u32 gate;          // the value that opens it
  u64 slot_bytes;
  u64 second_slot[2];  // a bit for each lane
  u64 signal[2];       // likewise: sending lanes, then receiving ones
  u64 await[2];        // likewise: after signalling, spin until all slots are freed, or the next one is filled
  Copy inline_copies[INLINE_COPIES];
};

struct alignas(16) Wide {
  u64 low, high;
};

static __device__ __forceinline__ bool has_bit(const u64* bits, u32 bit) {
  return (bit < 64 ? bits[0] : bits[1]) >> (bit % 64) & 1;
}

static __device__ __forceinline__ u64 base_of(const Side& side, const Launch& launch) {
  return side.address + (side.lane != 0 && has_bit(launch.second_slot, side.lane - 1) ? launch.slot_bytes : 0);
}

// Index is 32 bits wide whenever the message allows it, because 64-bit division is several times slower.
template <typename Index>
static __device__ __forceinline__ u64 offset_of(const Side& side, u64 position) {
  if (side.dims == 0) return side.skip + position;
  const Index at = Index(side.skip + position);
  Index rest = at / Index(side.run);
  u64 offset = at - rest * Index(side.run);
#pragma unroll 1
  for (u32 dim = 0; dim + 1 < side.dims; dim++) {
    const Index outer = rest / Index(side.extents[dim]);
    offset += u64(rest - outer * Index(side.extents[dim])) * u64(side.strides[dim]);
    rest = outer;
  }
  return offset + u64(rest) * u64(side.strides[side.dims - 1]);
}

template <typename Word, typename Index>
static __device__ __forceinline__ void move_strided(const Copy& copy, u64 from, u64 to, u64 thread, u64 threads) {
  // Only the usual cases are unrolled: the driver compiles this file when a communicator is first made.
  constexpr int BATCH = sizeof(Word) >= 4 && sizeof(Index) == 4 ? UNROLL : 1;
  const u64 step = threads * sizeof(Word);
#pragma unroll 1
  for (u64 at = thread * sizeof(Word); at < copy.bytes; at += BATCH * step) {
    Word held[BATCH] = {};
#pragma unroll
    for (int k = 0; k < BATCH; k++) {
      if (at + k * step < copy.bytes) held[k] = *(const Word*)(from + offset_of<Index>(copy.from, at + k * step));
    }
#pragma unroll
    for (int k = 0; k < BATCH; k++) {
      if (at + k * step < copy.bytes) *(Word*)(to + offset_of<Index>(copy.to, at + k * step)) = held[k];
    }
  }
}

template <typename Word>
static __device__ __forceinline__ void move_contiguous(u64 from, u64 to, u64 bytes, u64 thread, u64 threads) {
  const Word* source = (const Word*)from;
  Word* target = (Word*)to;
  const u64 words = bytes / sizeof(Word);
  u64 at = thread;
  // Several loads are in flight before the first store, or large copies would not fill the memory bus.
  for (; at + (UNROLL - 1) * threads < words; at += UNROLL * threads) {
    Word held[UNROLL];
#pragma unroll
    for (int k = 0; k < UNROLL; k++) held[k] = source[at + k * threads];
#pragma unroll
    for (int k = 0; k < UNROLL; k++) target[at + k * threads] = held[k];
  }
#pragma unroll 1
  for (; at < words; at += threads) target[at] = source[at];
#pragma unroll 1
  for (at = words * sizeof(Word) + thread; at < bytes; at += threads) ((u8*)to)[at] = ((const u8*)from)[at];
}

static __device__ __forceinline__ bool needs_wide_index(const Side& side, u64 bytes) {
  u64 widest = side.run | (side.skip + bytes);
#pragma unroll 1
  for (u32 dim = 0; dim < side.dims; dim++) widest |= side.extents[dim];
  return side.dims != 0 && widest >> 32 != 0;
}

template <typename Word>
static __device__ __forceinline__ void move(const Copy& copy, u64 from, u64 to, u64 thread, u64 threads) {
  if (copy.from.dims == 0 && copy.to.dims == 0) {
    move_contiguous<Word>(from + copy.from.skip, to + copy.to.skip, copy.bytes, thread, threads);
  } else if (needs_wide_index(copy.from, copy.bytes) || needs_wide_index(copy.to, copy.bytes)) {
    move_strided<Word, u64>(copy, from, to, thread, threads);
  } else {
    move_strided<Word, u32>(copy, from, to, thread, threads);
  }
}

// Addend is unsigned for integers, whose sums wrap. A NaN wins a minimum or maximum, so that it is not hidden.
template <typename Value, typename Addend>
static __device__ __forceinline__ void combine(const Copy& copy, u64 from, u64 to, u64 thread, u64 threads) {
  const Value* left = (const Value*)(copy.operand_first ? copy.operand : from);
  const Value* right = (const Value*)(copy.operand_first ? from : copy.operand);
#pragma unroll 1
  for (u64 at = thread; at < copy.bytes / sizeof(Value); at += threads) {
    const Value a = left[at], b = right[at];
    const bool takes_right = b != b || (copy.operation == MIN ? b < a : b > a);
    ((Value*)to)[at] = copy.operation == SUM ? Value(Addend(a) + Addend(b)) : takes_right ? b : a;
  }
}

static __device__ __forceinline__ void expect(const Copy& copy, u64 from, const Launch& launch) {
  const u64 found = *(u64*)from;
  *(u64*)from = ~copy.operand;  // so that this word cannot vouch for the next replay too
  if (found != copy.operand && atomicAdd(&launch.tally->alarms, 1u) == 0) {
    launch.progress->alarm = (launch.tally->done + 1) << 24 | copy.label;
    __threadfence_system();
  }
}

static __device__ __forceinline__ void perform(const Copy& copy, const Launch& launch) {
  const u64 from = base_of(copy.from, launch), to = base_of(copy.to, launch);
  const u64 thread = u64(blockIdx.x - copy.first_block) * blockDim.x + threadIdx.x;
  const u64 threads = u64(copy.blocks) * blockDim.x;
  if (copy.action == MOVE) {
    if (copy.word == 16) move<Wide>(copy, from, to, thread, threads);
    if (copy.word == 8) move<u64>(copy, from, to, thread, threads);
    if (copy.word == 4) move<u32>(copy, from, to, thread, threads);
    if (copy.word == 2) move<u16>(copy, from, to, thread, threads);
    if (copy.word == 1) move<u8>(copy, from, to, thread, threads);
  } else if (copy.action == COMBINE) {
    if (copy.type == INT32) combine<int, u32>(copy, from, to, thread, threads);
    if (copy.type == INT64) combine<i64, u64>(copy, from, to, thread, threads);
    if (copy.type == UINT64) combine<u64, u64>(copy, from, to, thread, threads);
    if (copy.type == FLOAT32) combine<float, float>(copy, from, to, thread, threads);
    if (copy.type == FLOAT64) combine<double, double>(copy, from, to, thread, threads);
  } else if (thread == 0) {
    if (copy.action == STAMP) *(u64*)to = copy.operand;
    if (copy.action == SEAL) *(u64*)to = launch.progress->failed ? 0 : copy.operand;
    if (copy.action == EXPECT) expect(copy, from, launch);
  }
}

static __device__ __forceinline__ const Copy* copy_of_this_block(const Launch& launch) {
  if (launch.table) return launch.table + (launch.owners ? launch.owners[blockIdx.x] : blockIdx.x);
  return launch.inline_copies + (blockIdx.x >= launch.inline_copies[0].blocks);
}

static __device__ __forceinline__ bool is_last_of(u32 blocks, Tally* tally) {
  if (blocks == 1) return true;
  __threadfence();
  if (atomicAdd(&tally->finished_blocks, 1u) != blocks - 1) return false;
  tally->finished_blocks = 0;
  return true;
}

// Ordering writes for the host or another GPU takes a microsecond longer.
static __device__ __forceinline__ void fence(const Launch& launch) {
  if (launch.marks & BEYOND_GPU) __threadfence_system();
  else __threadfence();
}

static __device__ __forceinline__ void publish(const Signal& signal) {
  *(volatile u64*)signal.on_peer = signal.count;
  // The top 16 bits are left alone: a failure sets them to release the waiting stream for good.
  // The low half goes first, so that a carry never shows too high a count.
  *(volatile u32*)signal.on_host = u32(signal.count);
  if (u32(signal.count) != 0) return;
  __threadfence_system();
  *(volatile u16*)(signal.on_host + 4) = u16(signal.count >> 32);
}

// Each thread signals all its lanes before it awaits any, or two ranks could wait for each other.
static __device__ __forceinline__ void talk_to_peers(const Launch& launch, const u64* signal, const u64* await) {
  Signal* signals = launch.tally->signals;
#pragma unroll 1
  for (u32 lane = threadIdx.x; lane < SIGNALS; lane += blockDim.x) {
    if (!has_bit(signal, lane)) continue;
    Signal next = signals[lane];
    signals[lane].count = ++next.count;
    fence(launch);
    publish(next);
  }
  __syncthreads();
#pragma unroll 1
  for (u32 lane = threadIdx.x; lane < SIGNALS; lane += blockDim.x) {
    if (!has_bit(await, lane)) continue;
    const Signal own = signals[lane];
    const u64 needed = own.count + (lane >= FIRST_RECEIVING_LANE);
    for (u32 tries = 1; *own.from_peer < needed && (tries % 256 != 0 || !launch.progress->failed); tries++) {}
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(256) gpuwire_step(const __grid_constant__ Launch launch) {
  __shared__ Copy copy;
  __shared__ bool last;
  Tally* tally = launch.tally;
  const bool is_early = blockIdx.x < launch.early_blocks, is_late = launch.early_blocks != 0 && !is_early;

  const u64 number = threadIdx.x == 0 && launch.marks & (OPEN | CLOSE) ? tally->done + 1 : 0;
  if (launch.marks & OPEN && blockIdx.x == 0 && threadIdx.x == 0) launch.progress->reached = number;

  if (launch.copies != 0) {
    // One wide read, since the table may lie in host memory.
    const u8* source = (const u8*)copy_of_this_block(launch);
#pragma unroll 1
    for (u32 at = 8 * threadIdx.x; at < sizeof(Copy); at += 8 * blockDim.x) {
      *(u64*)((u8*)&copy + at) = *(const u64*)(source + at);
    }
    if (is_late && threadIdx.x == 0) {
      while (*(volatile u64*)&tally->gate != launch.gate) {}
      __threadfence();
    }
    __syncthreads();
    perform(copy, launch);
  }

  const u64 signal[2] = {is_late ? 0 : launch.signal[0], is_early ? 0 : launch.signal[1]};
  const u64 await[2] = {is_early ? 0 : launch.await[0], is_late ? 0 : launch.await[1]};
  const bool has_peers = (signal[0] | signal[1] | await[0] | await[1]) != 0;
  if (!has_peers && !(launch.marks & CLOSE)) return;
  __syncthreads();
  if (threadIdx.x == 0) last = is_last_of(is_early ? launch.early_blocks : gridDim.x - launch.early_blocks, tally);
  __syncthreads();
  if (!last) return;

  if (has_peers) talk_to_peers(launch, signal, await);
  if (threadIdx.x != 0) return;
  if (is_early) {
    __threadfence();
    *(volatile u64*)&tally->gate = launch.gate;
  } else if (launch.marks & CLOSE) {
    tally->done = number;
    if (launch.copies != 0) fence(launch);
    launch.progress->done = number;
  }
}
