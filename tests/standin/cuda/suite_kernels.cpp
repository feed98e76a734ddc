// The suite's kernels. Every parameter is 64 bits wide, and the grid does not matter.
#include <array>
#include <atomic>
#include <cstring>

#include "../support.hpp"
#include "kernels.hpp"

namespace standin {
namespace {

template <size_t count>
std::array<uint64_t, count> words(void **arguments) {
  std::array<uint64_t, count> values;
  for (size_t i = 0; i < count; ++i) values[i] = *static_cast<const uint64_t *>(arguments[i]);
  return values;
}

uint64_t pattern_word(uint64_t key, uint64_t index) {
  const uint64_t mixed = (key + index) * 0x9E3779B97F4A7C15;
  return mixed ^ mixed >> 32;
}

unsigned char pattern_byte(uint64_t key, uint64_t at) {
  return static_cast<unsigned char>(pattern_word(key, at / 8) >> at % 8 * 8);
}

Work spin(void **arguments, unsigned) {
  return [values = words<2>(arguments)] {
    const auto [nanoseconds, gate] = values;
    const auto start = std::chrono::steady_clock::now();
    const std::chrono::duration<double, std::nano> length(nanoseconds);
    for (Backoff backoff; std::chrono::steady_clock::now() - start < length; backoff.pause()) {
      if (gate && *reinterpret_cast<std::atomic<uint32_t> *>(gate)) return;
    }
  };
}

Work fill(void **arguments, unsigned) {
  return [values = words<3>(arguments)] {
    const auto [address, bytes, key] = values;
    auto *data = reinterpret_cast<unsigned char *>(address);
    uint64_t at = 0;
    for (; at + 8 <= bytes; at += 8) {
      const uint64_t word = pattern_word(key, at / 8);
      std::memcpy(data + at, &word, 8);
    }
    for (; at < bytes; ++at) data[at] = pattern_byte(key, at);
  };
}

Work verify(void **arguments, unsigned) {
  return [values = words<4>(arguments)] {
    const auto [address, bytes, key, result] = values;
    const auto *data = reinterpret_cast<const unsigned char *>(address);
    uint64_t at = 0;
    for (; at + 8 <= bytes; at += 8) {
      const uint64_t word = pattern_word(key, at / 8);
      if (std::memcmp(data + at, &word, 8) != 0) break;
    }
    while (at < bytes && data[at] == pattern_byte(key, at)) ++at;
    if (at < bytes) *reinterpret_cast<uint64_t *>(result) = at;
  };
}

}  // namespace

Kernel find_suite_kernel(const std::string &name) {
  if (name == "suite_spin") return spin;
  if (name == "suite_fill") return fill;
  if (name == "suite_verify") return verify;
  return nullptr;
}

}  // namespace standin
