// The benchmark's own work on the backend: test patterns, hand-written packing, and the heat3d stencil.
#pragma once

#include "workload.hpp"

namespace bench {

// Gives each word of the arena a value that depends on the rank, the round and its place.
void fill(const Workload &work, int rank, uint64_t round, const backend::Stream &stream);

// Whose words a receive should hold.
enum class Source { sender, own_rank, sum_of_ranks, nobody };

// Whether each receive holds what it should after `fill` and one exchange, and nothing else has changed.
bool holds_expected(const Workload &work, Source source, int rank, int ranks, uint64_t round,
                    const backend::Stream &stream);

// Between two regions of one shape.
struct Copy {
  Region from, to;
  unsigned first = 0;  // on a GPU, where one thread block's share begins
};

// Any number of copies in one kernel launch.
class CopyKernel {
 public:
  CopyKernel(const std::vector<Copy> &copies, const backend::Stream &stream);
  void launch(const backend::Stream &stream) const;

 private:
  backend::Array<Copy> table_;
};

enum class Part { interior, shell, whole };

// heat3d's own update, from the arena to the next level.
void update(const Workload &work, Part part, const backend::Stream &stream);

}  // namespace bench
