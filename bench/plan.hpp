// The messages that a peer hands to MPI or NCCL, and the packing around them.
#pragma once

#include <memory>

#include "contender.hpp"

namespace bench {

struct Message {
  Region region;
  int peer, tag;
};

// Where packed messages are put together.
struct FrameMemory {
  void *(*allocate)(size_t bytes);
  void (*release)(void *data);
};
constexpr FrameMemory backend_memory{backend::allocate, backend::release};

class Plan {
 public:
  // A message for each transfer, straight from the arena.
  explicit Plan(const Workload &work);
  // A message for each neighbour, with one kernel before them all and one after.
  Plan(const Rig &rig, const Workload &work, FrameMemory memory);

  bool packs() const { return pack_ != nullptr; }
  void pack(const backend::Stream &stream) const;
  void unpack(const backend::Stream &stream) const;

  std::vector<Message> sends, receives;

 private:
  std::shared_ptr<void> frames_;
  std::unique_ptr<CopyKernel> pack_, unpack_;
};

}  // namespace bench
