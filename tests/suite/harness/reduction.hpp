// A reduction with seeded inputs, and the check of its result.
#pragma once

#include "memory.hpp"
#include "numbers.hpp"
#include "rank.hpp"

namespace suite {

struct Reduction {
  size_t count = 1;
  int32_t type = GPUWIRE_FLOAT64;
  int32_t op = GPUWIRE_SUM;
  bool on_host = false; // through gpuwire_allreduce_host
  bool in_place = false;
  Kind kind = Kind::plain;

  size_t bytes() const { return count * bytes_of_type(type); }
  std::string describe() const;
};

class Reducer {
public:
  Reducer(Rank &rank, gpuwire_comm *comm, Reduction reduction);

  void prepare(int round);
  /// Prepares with an input of the case's own, which `expect_result` cannot judge.
  void prepare_with(const void *input);
  gpuwire_status post(Stream stream) const;
  /// Checks the result against the model, and returns a hash of its bits.
  uint64_t expect_result(int round) const;
  gpuwire_status post_and_wait() const;
  /// Prepares, posts and waits, and checks the result if the library says OK.
  gpuwire_status attempt(int round);

  /// The bytes of one of its buffers, whose guards are checked too.
  std::vector<uint8_t> read(const Buffer &buffer) const;
  const Buffer &input() const { return in_; }
  const Buffer &output() const { return reduction_.in_place ? in_ : out_; }

private:
  std::vector<uint8_t> contribution(int round) const;

  Rank &rank_;
  gpuwire_comm *comm_;
  Reduction reduction_;
  const Device cpu_{};
  const Device &device_;
  const Buffer in_, out_;
};

} // namespace suite
