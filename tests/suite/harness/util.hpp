// Time, text and seeded randomness.
#pragma once

#include <algorithm>
#include <cctype>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <iomanip>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace suite {

constexpr size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;

/// Seconds on a clock that all processes share.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline void sleep_for(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

/// Whether `condition` came true within `seconds`. Sleeps between looks, as ranks may outnumber cores.
template <class Condition> bool eventually(double seconds, Condition condition) {
  const double start = now();
  while (!condition()) {
    const double waited = now() - start;
    if (waited > seconds) return condition();
    sleep_for(std::clamp(waited / 8, 20e-6, 2e-3));
  }
  return true;
}

template <class... Parts> std::string text(const Parts &...parts) {
  std::ostringstream stream;
  stream << std::setprecision(3);
  ((void)(stream << parts), ...);
  return stream.str();
}

/// Ignores letter case.
inline bool contains(const std::string &whole, const std::string &part) {
  const auto same = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  return std::search(whole.begin(), whole.end(), part.begin(), part.end(), same) != whole.end();
}

inline std::vector<std::string> split(const std::string &whole, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(whole);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15;

/// The finaliser of SplitMix64.
inline uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

template <class... Numbers> uint64_t hash(Numbers... numbers) {
  uint64_t state = 0;
  ((state = scramble(state + golden_ratio + static_cast<uint64_t>(numbers))), ...);
  return state;
}

inline uint64_t bits_of(double value) {
  uint64_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline uint64_t hash_bytes(const void *data, size_t bytes) {
  return std::hash<std::string_view>{}({static_cast<const char *>(data), bytes});
}

/// Unlike <random>'s distributions, gives the same numbers with every standard library.
class Random {
public:
  explicit Random(uint64_t seed) : state_(seed) {}
  uint64_t next() { return scramble(state_ += golden_ratio); }
  size_t below(size_t limit) { return next() % limit; }
  int between(int lowest, int highest) { return lowest + static_cast<int>(below(highest - lowest + 1)); }
  bool one_in(size_t odds) { return below(odds) == 0; }
  /// From 1 to 2^bits, every order of magnitude being as likely.
  size_t size_up_to_bits(int bits) { return 1 + below(size_t{1} << between(0, bits)); }

  template <class Item> void shuffle(std::vector<Item> &items) {
    for (size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[below(left)]);
  }

private:
  uint64_t state_;
};

} // namespace suite
