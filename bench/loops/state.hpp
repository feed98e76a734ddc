// A time loop's memory on one rank, and its kernels. The ranks form a ring.
#pragma once

#include "plan.hpp"

namespace bench {

enum class LoopKind { halo, cg, vary };

struct Loop {
  std::string name;
  LoopKind kind;
  int steps;  // of one turn
};

std::optional<Loop> parse_loop(const std::string &name, int steps);

constexpr int field_edge = 256;  // doubles in a row, and rows on a rank

// One 8-byte sum over the ranks.
struct Reduction {
  const double *mine;
  double *total;
};

class LoopState {
 public:
  // Collective if `memory` is.
  LoopState(const Rig &rig, const Loop &loop, FrameMemory memory);

  // The rows of field 0 or 1 that go to the rank before, and to the rank after.
  const std::vector<Transfer> &halos(int field) const { return halos_[field]; }
  // A message for each neighbour. Each step has its own size and addresses, so that all that arrives is kept.
  const std::vector<Transfer> &messages(int step) const { return messages_[step]; }
  // The first or second of a cg step.
  Reduction reduction(int which) const;

  // Each of these three queues one kernel.
  void reset() const;
  void sweep_into(int field) const;
  // Makes this rank's term from the field's halos and from every total so far.
  void prepare_reduction(int which, int field) const;

  // Whether every word has the same bits as in `other`.
  bool equals(const LoopState &other) const;

 private:
  Word *field_at(int field) const;
  Word *scalars() const { return field_at(2); }
  void lay_out_halos();
  void lay_out_messages(int steps);

  const Rig &rig_;
  const int64_t words_;
  const std::unique_ptr<Word, void (*)(void *)> data_;
  std::vector<Transfer> halos_[2];
  std::vector<std::vector<Transfer>> messages_;
};

}  // namespace bench
