// An exact sum over all ranks.
#pragma once

#include "numbers.hpp"
#include "operation.hpp"
#include "rational.hpp"

namespace suite {

struct ExactSum {
  /// The most elements of one rank.
  size_t capacity;
  bool on_host = false;
  int32_t type = GPUWIRE_FLOAT64;
  Kind kind = Kind::plain;
};

class Summer : public Operation {
public:
  Summer(Rank &rank, gpuwire_comm *comm, ExactSum sum);

  void prepare(int round) override;
  /// Prepares with this rank's share of the case's own values, which `expect_sum` then judges.
  void prepare_with(const double *values, size_t count);
  gpuwire_status post() override;
  void expect_result(int round) const override { expect_sum(TrueSum(all_values(round))); }
  /// Returns the result's bits.
  uint64_t expect_sum(const TrueSum &sum) const;
  void expect_guards() const override;

private:
  size_t element_bytes() const { return bytes_of_type(what_.type); }
  /// The elements end where the buffer does, so that reading one too many spoils the sum.
  uint8_t *input() const { return in_.data() + in_.size() - given_.size(); }
  std::vector<double> all_values(int round) const;

  const ExactSum what_;
  const Buffer in_, sum_;
  std::vector<uint8_t> given_;
};

} // namespace suite
