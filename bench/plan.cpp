#include "plan.hpp"

#include <map>

namespace bench {
namespace {

constexpr size_t frame_alignment = 256 / sizeof(Word);

using RegionsByPeer = std::map<int, std::vector<Region>>;

// Lays each peer's regions end to end from `next`, which it moves on. Gives the copies into those frames.
std::vector<Copy> lay_out(const RegionsByPeer &regions, Word *&next, std::vector<Message> &messages) {
  std::vector<Copy> copies;
  for (const auto &[peer, parts] : regions) {
    size_t words = 0;
    for (const Region &part : parts) {
      copies.push_back({part, part.dense_at(next + words)});
      words += part.words();
    }
    messages.push_back({Region::line(next, words), peer, 0});
    next += (words / frame_alignment + 1) * frame_alignment;
  }
  return copies;
}

}  // namespace

Plan::Plan(const Workload &work) {
  for (const Transfer &transfer : work.transfers) {
    const int tag = int(sends.size());
    sends.push_back({transfer.sent, transfer.to_rank, tag});
    receives.push_back({transfer.received, transfer.from_rank, tag});
  }
}

Plan::Plan(const Rig &rig, const Workload &work, FrameMemory memory) {
  RegionsByPeer outgoing, incoming;
  std::vector<Copy> to_self;
  for (const Transfer &transfer : work.transfers) {
    // A simulation copies the halos that wrap round to its own rank. In other rows a lone rank stands for a pair.
    if (work.is_heat() && transfer.to_rank == rig.rank) {
      to_self.push_back({transfer.sent, transfer.received});
    } else {
      outgoing[transfer.to_rank].push_back(transfer.sent);
      incoming[transfer.from_rank].push_back(transfer.received);
    }
  }

  const size_t padding = (outgoing.size() + incoming.size()) * frame_alignment * sizeof(Word);
  frames_ = {memory.allocate(2 * work.bytes() + padding), memory.release};
  auto *next = static_cast<Word *>(frames_.get());
  std::vector<Copy> packing = lay_out(outgoing, next, sends), unpacking = lay_out(incoming, next, receives);
  packing.insert(packing.end(), to_self.begin(), to_self.end());
  for (Copy &copy : unpacking) std::swap(copy.from, copy.to);
  pack_ = std::make_unique<CopyKernel>(packing, rig.stream);
  unpack_ = std::make_unique<CopyKernel>(unpacking, rig.stream);
}

void Plan::pack(const backend::Stream &stream) const {
  if (packs()) pack_->launch(stream);
}

void Plan::unpack(const backend::Stream &stream) const {
  if (packs()) unpack_->launch(stream);
}

}  // namespace bench
