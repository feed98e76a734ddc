// gpuwire's kernel: a batch of copies, then the marks that tell the host and the peers how far the stream is.
// kernel.rs mirrors these structs. After a change, run scripts/make-ptx.py.
// Tests also run this file on a CPU, with one thread a block.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

enum { MAX_DIMS = 7, INLINE_COPIES = 2, SIGNALS = 128, FIRST_RECEIVING_LANE = 64, UNROLL = 4, STREAM_UNROLL = 8 };
enum Action { MOVE, STREAM, COMBINE, STAMP, SEAL, EXPECT };
// A short launch is mostly instruction latency, so the kernel is compiled once for each of these kinds of batch.
enum Repertoire { NOTHING, CONTIGUOUS, ONE_STREAM, ANYTHING };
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
  u32 operand_first;  // COMBINE: both partners must put the same operand on the left
  u32 is_beyond_gpu;  // like the mark, for a graph whose copies change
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
  const u64* from_peer;
  u64 count;
};

// In device memory. Operations run one at a time, so a replayed graph finds its number here.
struct Tally {
  u64 done;
  u64 gate;  // not 0 from when a launch's early blocks have sent until it ends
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
  u32 early_blocks;  // not 0: so many blocks send, and the rest spin until those have, and the peers too
  u32 slot_bytes;
  u64 first_copys_blocks;
  u64 signal[2];  // a bit for each lane whose slot it fills, then for each whose slot it frees
  u64 await[2];   // likewise: after signalling, spin until all slots are freed, or the next one is filled
};

// A parameter of its own: every read of one whose address is taken goes to memory, and again after each fence.
struct Inline {
  Copy copies[INLINE_COPIES];
};

struct alignas(16) Wide {
  u64 low, high;
};

#ifdef __CUDA_ARCH__
#define FOR_OWN_LANES(lane) for (u32 lane = threadIdx.x; lane < SIGNALS; lane = SIGNALS)
constexpr u32 WARP = 32;

static __device__ __forceinline__ u64 acquire(const u64* word) {
  u64 value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

// These two leave the cache to data that will be used again.
static __device__ __forceinline__ Wide load_once(const Wide* from) {
  Wide word;
  asm volatile("ld.global.cs.v2.u64 {%0, %1}, [%2];" : "=l"(word.low), "=l"(word.high) : "l"(from) : "memory");
  return word;
}

static __device__ __forceinline__ void store_once(Wide* to, Wide word) {
  asm volatile("st.global.cs.v2.u64 [%0], {%1, %2};" : : "l"(to), "l"(word.low), "l"(word.high) : "memory");
}
#else
#define FOR_OWN_LANES(lane) for (u32 lane = 0; lane < SIGNALS; lane++)
constexpr u32 WARP = 1;
static u64 acquire(const u64* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
static Wide load_once(const Wide* from) { return *from; }
static void store_once(Wide* to, Wide word) { *to = word; }
#endif

static __device__ __forceinline__ bool has_bit(const u64* bits, u32 bit) {
  return (bit < 64 ? bits[0] : bits[1]) >> (bit % 64) & 1;
}

static __device__ __forceinline__ u64 base_of(const Side& side, const Signal* signals, const Launch& launch) {
  return side.address + (side.lane != 0 && signals[side.lane - 1].count % 2 != 0 ? launch.slot_bytes : 0);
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
static __device__ __forceinline__ void stream(const Copy& copy, u64 source, u64 target) {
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

template <Repertoire CAN, typename Word>
static __device__ __forceinline__ void move(const Copy& copy, u64 from, u64 to, u32 thread, u32 threads) {
  if (CAN == CONTIGUOUS) {
    move_contiguous<Word, u32>(from + copy.from.skip, to + copy.to.skip, u32(copy.bytes), thread, threads);
  } else if (copy.from.dims == 0 && copy.to.dims == 0) {
    move_contiguous<Word, u64>(from + copy.from.skip, to + copy.to.skip, copy.bytes, thread, threads);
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

template <Repertoire CAN>
static __device__ __forceinline__ void perform(const Copy& copy, const Signal* signals, const Launch& launch) {
  const u64 from = base_of(copy.from, signals, launch), to = base_of(copy.to, signals, launch);
  const u32 thread = (blockIdx.x - copy.first_block) * blockDim.x + threadIdx.x, threads = copy.blocks * blockDim.x;
  if (copy.action == MOVE) {
    if (copy.word == 16) move<CAN, Wide>(copy, from, to, thread, threads);
    else if (copy.word == 8) move<CAN, u64>(copy, from, to, thread, threads);
    else if (copy.word == 4) move<CAN, u32>(copy, from, to, thread, threads);
    else if (copy.word == 2) move<CAN, u16>(copy, from, to, thread, threads);
    else move<CAN, u8>(copy, from, to, thread, threads);
  } else if (CAN == ANYTHING && copy.action == STREAM) {
    stream(copy, from, to);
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

static __device__ __forceinline__ const Copy* copy_of_this_block(const Launch& launch, const Inline& own) {
  if (launch.table) return launch.table + (launch.owners ? launch.owners[blockIdx.x] : blockIdx.x);
  return own.copies + (launch.copies > 1 && blockIdx.x >= launch.first_copys_blocks);
}

static __device__ __forceinline__ bool is_last_of(u32 blocks, Tally* tally) {
  __threadfence();
  if (atomicAdd(&tally->finished_blocks, 1u) != blocks - 1) return false;
  tally->finished_blocks = 0;
  return true;
}

// Ordering writes for the host or another GPU takes a microsecond longer.
static __device__ __forceinline__ void fence(bool is_beyond_gpu) {
  if (is_beyond_gpu) __threadfence_system();
  else __threadfence();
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

static __device__ __forceinline__ void await_peer(const Signal& signal, u64 count, const Launch& launch) {
  for (u32 tries = 1; acquire(signal.from_peer) < count && (tries % 256 != 0 || !launch.progress->failed); tries++) {}
}

// The last warps do it, and the first fetch the signals, so that the block waits for memory only once.
static __device__ __forceinline__ void fetch_copy(const Launch& launch, const Inline& own, Copy* copy) {
#pragma unroll 1
  for (u32 at = 8 * (blockDim.x - 1 - threadIdx.x); at < sizeof(Copy); at += 8 * blockDim.x) {
    *(u64*)((u8*)copy + at) = *(const u64*)((const u8*)copy_of_this_block(launch, own) + at);
  }
}

static __device__ __forceinline__ void fetch_signals(const Launch& launch, bool is_late, Signal* signals) {
  FOR_OWN_LANES(lane) {
    const bool is_signalled = has_bit(launch.signal, lane);
    if (!is_signalled && !has_bit(launch.await, lane)) continue;
    const Signal signal = signals[lane] = launch.tally->signals[lane];
    if (is_late && is_signalled && lane >= FIRST_RECEIVING_LANE) await_peer(signal, signal.count + 1, launch);
  }
}

// For the last block of the early ones, and for the last of the others. Only the second moves the counts on, so every
// block of a launch fetches the same ones.
static __device__ __forceinline__ void signal_peers(const Launch& launch, bool is_early, Signal* signals) {
  FOR_OWN_LANES(lane) {
    if (!has_bit(launch.signal, lane)) continue;
    const u64 count = ++signals[lane].count;
    if (is_early == (launch.early_blocks != 0 && lane < FIRST_RECEIVING_LANE)) publish(signals[lane], count);
    if (!is_early) launch.tally->signals[lane].count = count;
  }
}

static __device__ __forceinline__ void await_peers(const Launch& launch, const Signal* signals) {
  // All lanes have been signalled first, or two ranks could wait for each other.
  __syncthreads();
  FOR_OWN_LANES(lane) {
    const u64 ahead = lane >= FIRST_RECEIVING_LANE;
    if (has_bit(launch.await, lane)) await_peer(signals[lane], signals[lane].count + ahead, launch);
  }
  __syncthreads();
}

template <Repertoire CAN>
static __device__ __forceinline__ void step(const Launch& launch, const Inline& own) {
  __shared__ Copy copy;
  __shared__ Signal signals[SIGNALS];
  __shared__ bool last;
  constexpr bool HAS_TABLE = CAN == CONTIGUOUS || CAN == ANYTHING;
  Tally* tally = launch.tally;
  const u32 early_blocks = HAS_TABLE ? launch.early_blocks : 0;
  const bool is_early = HAS_TABLE && blockIdx.x < launch.early_blocks, is_late = early_blocks != 0 && !is_early;
  const bool has_signals = (launch.signal[0] | launch.signal[1]) != 0;
  const bool has_awaits = (launch.await[0] | launch.await[1]) != 0;
  // It has no lane, and so waits for no other fetch.
  const bool is_clerk = threadIdx.x == (blockDim.x > SIGNALS ? SIGNALS : 0);

  if (CAN == ONE_STREAM) stream(own.copies[0], own.copies[0].from.address, own.copies[0].to.address);
  u64 number = 0;
  if (is_clerk) {
    if (launch.marks & (OPEN | CLOSE)) number = tally->done + 1;
    if (launch.marks & OPEN && blockIdx.x == 0) launch.progress->reached = number;
    while (is_late && acquire(&tally->gate) == 0) {}
  }
  if (has_signals || has_awaits) fetch_signals(launch, is_late, signals);
  if (HAS_TABLE) {
    fetch_copy(launch, own, &copy);
    __syncthreads();
    perform<CAN>(copy, signals, launch);
  }
  if (!has_signals && !has_awaits && !(launch.marks & CLOSE)) return;

  if (CAN != NOTHING) {
    __syncthreads();
    const u32 blocks = is_early ? early_blocks : gridDim.x - early_blocks;
    if (blocks > 1) {
      if (is_clerk) last = is_last_of(blocks, tally);
      __syncthreads();
      if (!last) return;
    }
  }
  // What earlier kernels wrote is already in order on this GPU.
  if (CAN != NOTHING || (has_signals && launch.marks & BEYOND_GPU)) {
    if (threadIdx.x <= SIGNALS) fence(launch.marks & BEYOND_GPU || (HAS_TABLE && copy.is_beyond_gpu));
  }
  if (has_signals) signal_peers(launch, is_early, signals);
  if (has_awaits && !is_early) await_peers(launch, signals);
  if (!is_clerk) return;
  if (early_blocks != 0) *(volatile u64*)&tally->gate = is_early;
  if (launch.marks & CLOSE && !is_early) {
    launch.progress->done = number;
    tally->done = number;
  }
}

#define KERNEL(name, repertoire)                                                                                       \
  extern "C" __global__ void __launch_bounds__(256, 4) name(const Launch launch, const __grid_constant__ Inline own) { \
    step<repertoire>(launch, own);                                                                                     \
  }

KERNEL(gpuwire_signal, NOTHING)
KERNEL(gpuwire_contiguous, CONTIGUOUS)
KERNEL(gpuwire_stream, ONE_STREAM)
KERNEL(gpuwire_anything, ANYTHING)
