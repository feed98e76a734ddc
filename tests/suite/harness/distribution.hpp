// A broadcast, an allgather or an all-to-all.
#pragma once

#include "operation.hpp"

namespace suite {

struct Distribution {
  enum Call { broadcast, allgather, alltoall };

  Call call;
  size_t bytes;
  bool on_host = false;
  int root = 0;
  bool in_place = false; // for an allgather
  /// How far the input and the output lie past an aligned address.
  size_t in_offset = 0, out_offset = 0;
  Kind kind = Kind::plain;

  std::string describe() const;
};

constexpr const char *distribution_names[] = {"broadcast", "allgather", "alltoall"};

class Distributor : public Operation {
public:
  Distributor(Rank &rank, gpuwire_comm *comm, Distribution distribution);

  void prepare(int round) override;
  gpuwire_status post() override;
  void expect_result(int round) const override;
  void expect_guards() const override;

private:
  size_t input_blocks() const;
  size_t output_blocks() const;
  uint8_t *input(size_t block) const;
  uint8_t *output(size_t block) const { return out_.data() + what_.out_offset + block * what_.bytes; }
  uint64_t key(int sender, size_t block, int round) const { return hash(rank_.seed, sender, block, round); }

  const Distribution what_;
  const Buffer in_, out_;
};

} // namespace suite
