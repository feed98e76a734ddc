// Bytes that depend on a key and on their position, so that none can be moved, repeated or stale unnoticed.
#pragma once

#include "util.hpp"

#include <cstring>
#include <optional>

namespace suite {

inline uint64_t pattern_word(uint64_t key, size_t word) {
  const uint64_t product = (key + word) * golden_ratio;
  return product ^ (product >> 32);
}

inline uint8_t pattern_byte(uint64_t key, size_t index) {
  return static_cast<uint8_t>(pattern_word(key, index / 8) >> (index % 8 * 8));
}

inline void write_pattern(uint8_t *data, size_t bytes, uint64_t key) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  for (size_t word = 0; word < bytes / 8; ++word) {
    const uint64_t value = pattern_word(key, word);
    std::memcpy(data + 8 * word, &value, 8);
  }
  for (size_t index = bytes / 8 * 8; index < bytes; ++index) data[index] = pattern_byte(key, index);
}

inline std::optional<size_t> first_wrong_byte(const uint8_t *data, size_t bytes, uint64_t key) {
  size_t word = 0;
  for (; word < bytes / 8; ++word) {
    uint64_t value;
    std::memcpy(&value, data + 8 * word, 8);
    if (value != pattern_word(key, word)) break;
  }
  for (size_t index = 8 * word; index < bytes; ++index) {
    if (data[index] != pattern_byte(key, index)) return index;
  }
  return std::nullopt;
}

} // namespace suite
