#ifndef SCRAMBLE_H
#define SCRAMBLE_H

#include <stdint.h>

/* The SplitMix64 mixer: one-to-one, and each input bit changes about half of the output. */
#ifdef __CUDACC__
__host__ __device__
#endif
static inline uint64_t scramble(uint64_t x) {
  x += 0x9e3779b97f4a7c15u;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
  return x ^ (x >> 31);
}

#endif
