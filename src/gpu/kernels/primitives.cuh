// Integer names, and what a GPU and a CPU spell differently.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

struct alignas(16) Wide {
  u64 low, high;
};

template <typename To, typename From>
static __device__ __forceinline__ To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

#ifdef __CUDA_ARCH__
constexpr u32 WARP = 32;

// Shared memory of a size that the launch gives. The less a kernel has, the sooner it starts.
#define SHARED_WORDS(name, most) extern __shared__ u64 name[]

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

// Each half is one access, which no other GPU sees torn. The halves may be seen in either order.
static __device__ __forceinline__ Wide load_shared_pair(const Wide* from) {
  Wide pair;
  asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];" : "=l"(pair.low), "=l"(pair.high) : "l"(from) : "memory");
  return pair;
}

static __device__ __forceinline__ void store_shared_pair(Wide* to, Wide pair) {
  asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" : : "l"(to), "l"(pair.low), "l"(pair.high) : "memory");
}

// A kernel that is launched early calls it before it touches memory. The host puts the instruction in place of this
// comment on a GPU that has it.
static __device__ __forceinline__ void await_earlier_work() { asm volatile("// griddepcontrol.wait;" ::: "memory"); }

// After a loop with an atomic in it, the compiler may leave the lanes to run one by one. All of them must call it.
static __device__ __forceinline__ void reunite_warp() { __syncwarp(); }

// All lanes must call it, and all get the sum.
static __device__ __forceinline__ u64 sum_over_warp(u64 term) {
  for (u32 distance = WARP / 2; distance > 0; distance /= 2) term += __shfl_xor_sync(~0u, term, distance);
  return term;
}
#else
constexpr u32 WARP = 1;
#define SHARED_WORDS(name, most) __shared__ u64 name[most]
static u64 acquire(const u64* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
static Wide load_once(const Wide* from) { return *from; }
static void store_once(Wide* to, Wide word) { *to = word; }
static Wide load_shared_pair(const Wide* from) { return {acquire(&from->low), acquire(&from->high)}; }

static void store_shared_pair(Wide* to, Wide pair) {
  __atomic_store_n(&to->high, pair.high, __ATOMIC_RELEASE);
  __atomic_store_n(&to->low, pair.low, __ATOMIC_RELEASE);
}

static inline void await_earlier_work() {}
static inline void reunite_warp() {}
static inline u64 sum_over_warp(u64 term) { return term; }
#endif

// Ordering writes for the host or another GPU takes a microsecond longer.
static __device__ __forceinline__ void fence(bool is_beyond_gpu) {
  if (is_beyond_gpu) __threadfence_system();
  else __threadfence();
}
