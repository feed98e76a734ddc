// Judges a rounded sum by exact arithmetic. It rounds nothing itself, and so shares no method with the library: it only
// compares the sum with the midpoints between the result and its two neighbours.
#pragma once

#include "util.hpp"

#include <array>
#include <cmath>

namespace suite {

/// A whole number of 2^-1074, as the difference of two big integers.
class Rational {
public:
  /// An infinity counts as 2^1024, which is how IEEE 754 rounds to it.
  void add(double value) {
    int exponent = 1025;
    const double fraction = std::isinf(value) ? 0.5 : std::frexp(std::abs(value), &exponent);
    const int bits = std::min(53, exponent + 1074), shift = exponent + 1074 - bits;
    const auto whole = static_cast<uint64_t>(std::ldexp(fraction, bits));
    Digits &digits = value < 0 ? negative_ : positive_;
    add_at(digits, shift / 32, (whole & UINT32_MAX) << shift % 32);
    add_at(digits, shift / 32 + 1, (whole >> 32) << shift % 32);
  }

  /// -1, 0 or 1, as it lies below, at or above the midpoint of `a` and `b`.
  int compare_with_midpoint(double a, double b) const {
    Rational twice = *this;
    for (size_t at = 0; at < positive_.size(); ++at) {
      add_at(twice.positive_, at, positive_[at]);
      add_at(twice.negative_, at, negative_[at]);
    }
    twice.add(-a);
    twice.add(-b);
    const auto [up, down] = std::mismatch(twice.positive_.rbegin(), twice.positive_.rend(), twice.negative_.rbegin());
    return up == twice.positive_.rend() ? 0 : *up < *down ? -1 : 1;
  }

private:
  using Digits = std::array<uint32_t, 70>;

  static void add_at(Digits &digits, size_t at, uint64_t carry) {
    for (; carry != 0; carry >>= 32) {
      carry += digits[at];
      digits[at++] = static_cast<uint32_t>(carry);
    }
  }

  Digits positive_{}, negative_{};
};

/// The sum of any number of doubles, with IEEE 754's rules for infinities, NaN and the sign of zero.
class TrueSum {
public:
  explicit TrueSum(const std::vector<double> &values) : is_negative_zero_(!values.empty()) {
    for (const double value : values) {
      is_negative_zero_ = is_negative_zero_ && value == 0 && std::signbit(value);
      if (std::isfinite(value)) finite_.add(value);
      else others_ += value;
    }
  }

  /// Whether `found` is the nearest double, or of two the even one.
  bool rounds_to(double found) const {
    if (std::isnan(others_) || std::isnan(found)) return std::isnan(others_) && std::isnan(found);
    if (std::isinf(others_)) return found == others_;
    if (found == 0 && std::signbit(found) != is_negative_zero_) return false;
    for (const int side : {-1, 1}) {
      if (found == side * HUGE_VAL) continue;
      const int beyond = side * finite_.compare_with_midpoint(found, std::nextafter(found, side * HUGE_VAL));
      if (beyond > 0 || (beyond == 0 && bits_of(found) % 2 != 0)) return false;
    }
    return true;
  }

private:
  Rational finite_;
  double others_ = 0;
  bool is_negative_zero_;
};

} // namespace suite
