// Plain NCCL in a time loop: a blocking communicator, one group for each exchange, and nothing that watches it.
#include "loop_peers.hpp"
#include "nccl.hpp"

namespace bench {
namespace {

class NcclLoop : public LoopContender {
 public:
  NcclLoop(const Rig &rig, const Loop &loop, const NcclComm &comm) : LoopContender(rig, loop), comm_(comm) {}

 private:
  void exchange(const std::vector<Transfer> &transfers) override { comm_.exchange(transfers, rig_.stream); }
  void sum(Reduction reduction) override { comm_.sum(reduction.mine, reduction.total, rig_.stream); }

  const NcclComm &comm_;
};

}  // namespace

void add_nccl_loops(LoopCatalogue &catalogue, const Rig &rig, Facts &facts) {
  const std::shared_ptr<NcclComm> comm = NcclComm::shared(rig, facts);
  if (!comm) return;
  catalogue.push_back(
      {"nccl", [&rig, comm](const Loop &loop) { return std::make_unique<NcclLoop>(rig, loop, *comm); }});
}

}  // namespace bench
