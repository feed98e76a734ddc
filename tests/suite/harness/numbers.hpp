// The library's types and operations.
#pragma once

#include <gpuwire.h>

#include <cmath>
#include <limits>

namespace suite {

constexpr int32_t all_types[] = {GPUWIRE_INT32, GPUWIRE_INT64, GPUWIRE_UINT64, GPUWIRE_FLOAT32, GPUWIRE_FLOAT64};
constexpr int32_t all_ops[] = {GPUWIRE_SUM, GPUWIRE_MIN, GPUWIRE_MAX};

constexpr size_t bytes_of_type(int32_t type) { return type == GPUWIRE_INT32 || type == GPUWIRE_FLOAT32 ? 4 : 8; }

/// Calls `action` with a value of the C++ type for `type`.
template <class Action> void with_type(int32_t type, Action action) {
  switch (type) {
  case GPUWIRE_INT32: return action(int32_t{});
  case GPUWIRE_INT64: return action(int64_t{});
  case GPUWIRE_UINT64: return action(uint64_t{});
  case GPUWIRE_FLOAT32: return action(float{});
  default: return action(double{});
  }
}

} // namespace suite
