// One rank's doubles for a sum, in the backend's memory, and what they add up to.
#pragma once

#include <array>

#include "backend.hpp"

namespace bench {

// Uniform from -1 to 1, or spread evenly over 600 binades. Either way all 53 bits and the sign are random.
enum class Spread { ordinary, wide };

class Summands {
 public:
  // The last this many are 0, except between `cancel` and `restore`.
  static constexpr int64_t tail = 32;

  Summands(int64_t count, Spread spread, int rank);

  const double *data() const { return values_.data(); }
  // Both are rounded.
  double sum() const;
  double sum_of_magnitudes() const { return magnitudes_; }

  // Makes the tail cancel all the others exactly, but for the tiny remainder that it returns. A rounded sum would
  // hide most bits of most elements; now a wrong one shows. The ranks' remainders add up with no rounding.
  double cancel(const backend::Stream &stream) const;
  void restore(const backend::Stream &stream) const;

 private:
  using Tail = std::array<double, tail>;

  void set_tail(const Tail &values, const backend::Stream &stream) const;

  const backend::Array<double> values_;
  const double remainder_;
  std::array<double, tail - 1> parts_{};  // of the exact sum, from the smallest
  double magnitudes_ = 0;
};

}  // namespace bench
