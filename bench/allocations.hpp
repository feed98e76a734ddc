#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace bench {

struct Allocations {
  uint64_t by_gpuwire;  // calls made from libgpuwire's own code
  uint64_t by_process;  // with those of CUDA, NCCL and MPI
};

// Counts heap allocations on every thread during `action`. Empty where malloc cannot be intercepted.
std::optional<Allocations> count_allocations(const std::function<void()> &action);

}  // namespace bench
