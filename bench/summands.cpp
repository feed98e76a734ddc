#include "summands.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "scramble.h"

namespace bench {
namespace {

constexpr int wide_binades = 600, lowest_exponent = -wide_binades / 2;
constexpr int unit_exponent = lowest_exponent - 52;  // every summand is a whole multiple of 2 to this power

// A whole number of units in base 2^32. Its digits have room for the carries of 2^30 summands.
using Digits = std::array<int64_t, Summands::tail - 1>;

// Makes a summand from the seed, and adds it to `total`.
double draw(uint64_t seed, Spread spread, Digits &total) {
  constexpr uint64_t hidden_bit = uint64_t{1} << 52, digit_mask = 0xffffffff;
  const uint64_t random = scramble(seed), more = scramble(random);
  const uint64_t negative = random >> 63, fraction = random % hidden_bit;
  const int exponent = spread == Spread::wide ? lowest_exponent + int(more % wide_binades)
                                              : -1 - __builtin_ctzll(more | uint64_t{1} << 63);

  const int digit = (exponent - lowest_exponent) / 32, shift = (exponent - lowest_exponent) % 32;
  const uint64_t mantissa = hidden_bit | fraction, upper = mantissa >> (32 - shift);
  const int64_t sign = 1 - 2 * int64_t(negative);
  total[digit] += sign * int64_t(mantissa << shift & digit_mask);
  total[digit + 1] += sign * int64_t(upper & digit_mask);
  total[digit + 2] += sign * int64_t(upper >> 32);

  const uint64_t bits = negative << 63 | uint64_t(exponent + 1023) << 52 | fraction;
  double value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace

Summands::Summands(int64_t count, Spread spread, int rank)
    : values_(count), remainder_(std::ldexp(rank + 1, unit_exponent)) {
  Digits total{};
  std::vector<double> piece(std::min<int64_t>(count, 1 << 18));
  const uint64_t seed = scramble(rank);
  for (int64_t first = 0; first < count; first += piece.size()) {
    const int64_t length = std::min<int64_t>(piece.size(), count - first);
    double magnitudes = 0;
    for (int64_t i = 0; i < length; ++i) {
      const double value = first + i < count - tail ? draw(seed + first + i, spread, total) : 0;
      piece[i] = value;
      magnitudes += std::abs(value);
    }
    magnitudes_ += magnitudes;
    backend::copy(values_.data() + first, piece.data(), length * sizeof(double), nullptr);
  }

  // With signed digits, those above the sum's size are 0 even if it is negative.
  int64_t carry = 0;
  for (size_t i = 0; i < total.size(); ++i) {
    const auto digit = int32_t(total[i] + carry);
    carry = (total[i] + carry - digit) >> 32;
    parts_[i] = std::ldexp(digit, unit_exponent + 32 * int(i));
  }
}

double Summands::sum() const { return std::accumulate(parts_.begin(), parts_.end(), 0.0); }

double Summands::cancel(const backend::Stream &stream) const {
  // The remainder comes first, where a plain sum loses it even if its other errors happen to cancel.
  Tail values{remainder_};
  std::transform(parts_.begin(), parts_.end(), values.begin() + 1, std::negate());
  set_tail(values, stream);
  return remainder_;
}

void Summands::restore(const backend::Stream &stream) const { set_tail({}, stream); }

void Summands::set_tail(const Tail &values, const backend::Stream &stream) const {
  backend::copy(values_.data() + values_.size() - tail, values.data(), sizeof values, stream.get());
}

}  // namespace bench
