// The location of a minimum or a maximum. Values and locations come from short lists, so that ties are common.
#pragma once

#include "operation.hpp"

namespace suite {

class Locator : public Operation {
public:
  /// The rounds go through the list of values.
  static constexpr int kinds_of_round = 14;

  Locator(Rank &rank, gpuwire_comm *comm, int32_t op) : Operation(rank, comm, true), op_(op) {}

  void prepare(int round) override;
  gpuwire_status post() override;
  void expect_result(int round) const override;
  void expect_guards() const override;
  uint64_t result_bits() const { return hash(bits_of(value()), location()); }

private:
  struct Candidate {
    double value;
    int64_t location;
  };

  Candidate candidate(int rank, int round) const;
  double &value() const { return *reinterpret_cast<double *>(value_.data()); }
  int64_t &location() const { return *reinterpret_cast<int64_t *>(location_.data()); }

  const int32_t op_;
  const Buffer value_{cpu_, sizeof(double)}, location_{cpu_, sizeof(int64_t)};
};

} // namespace suite
