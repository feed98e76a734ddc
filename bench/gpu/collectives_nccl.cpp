// NCCL's own collectives, on a blocking communicator.
#include "collective_peers.hpp"
#include "nccl.hpp"

namespace bench {
namespace {

class NcclDistribution : public Distribution {
 public:
  NcclDistribution(const Rig &rig, const Workload &work, const NcclComm &comm) : Distribution(rig, work), comm_(comm) {
    for (int peer = 0; kind_ == Kind::alltoall && peer < rig.ranks; ++peer) {
      const int64_t words = work.row.words;
      parts_.push_back({Region::line(in_ + peer * words, words), Region::line(out_ + peer * words, words), peer, peer});
    }
  }

  void run() override {
    if (kind_ == Kind::broadcast) comm_.broadcast(out_, bytes_, next_root(), rig_.stream);
    if (kind_ == Kind::allgather) comm_.allgather(in_, out_, bytes_, rig_.stream);
    if (kind_ == Kind::alltoall) comm_.exchange(parts_, rig_.stream);
    synchronize(rig_.stream);
  }

 private:
  const NcclComm &comm_;
  std::vector<Transfer> parts_;
};

}  // namespace

void add_nccl_collectives(Catalogue &catalogue, const Rig &rig, Facts &facts) {
  const std::shared_ptr<NcclComm> comm = NcclComm::shared(rig, facts);
  if (!comm) return;
  catalogue.push_back({"nccl", [&rig, comm](const Workload &work) {
                         const bool suits = work.row.is_distribution() && !work.row.in_host_memory;
                         return suits ? std::make_unique<NcclDistribution>(rig, work, *comm) : nullptr;
                       }});
}

}  // namespace bench
