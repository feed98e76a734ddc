// Peers that call NCCL by hand.
#include "nccl.hpp"
#include "progress.hpp"

namespace bench {
namespace {

enum class Packing { none, by_hand };
enum class Launch { calls, graph };

class NcclPeer : public Peer {
 public:
  NcclPeer(const Rig &rig, const Workload &work, const NcclComm &comm, Packing packing, Launch launch)
      : Peer(rig, work), comm_(comm), plan_(packing == Packing::none ? Plan(work) : Plan(rig, work, backend_memory)) {
    if (launch == Launch::graph) record(work.row.kind == Kind::heat_overlapped ? rig.side_stream : rig.stream);
  }

  ~NcclPeer() override {
    if (graph_) CHECK_CUDA(cudaGraphExecDestroy(graph_));
  }

 private:
  void begin(const backend::Stream &stream) override {
    if (!graph_) return enqueue(stream);
    CHECK_CUDA(cudaGraphLaunch(graph_, raw(stream)));
  }

  void enqueue(const backend::Stream &stream) const {
    if (work_.is_reduction()) return comm_.sum(work_.transfers[0].sent.data, work_.transfers[0].received.data, stream);
    plan_.pack(stream);
    comm_.exchange(plan_, stream);
    plan_.unpack(stream);
  }

  void record(const backend::Stream &stream) {
    // A plain run first makes the connections and loads the kernels.
    enqueue(stream);
    synchronize(stream);
    cudaGraph_t recording;
    CHECK_CUDA(cudaStreamBeginCapture(raw(stream), cudaStreamCaptureModeRelaxed));
    enqueue(stream);
    CHECK_CUDA(cudaStreamEndCapture(raw(stream), &recording));
    CHECK_CUDA(cudaGraphInstantiateWithFlags(&graph_, recording, 0));
    CHECK_CUDA(cudaGraphDestroy(recording));
  }

  const NcclComm &comm_;
  Plan plan_;
  cudaGraphExec_t graph_ = nullptr;
};

bool suits(const Workload &work, Packing packing) {
  if (packing == Packing::by_hand) return work.gains_from_packing();
  return !work.is_strided() && work.row.kind != Kind::host_reduction;
}

}  // namespace

void add_nccl(Catalogue &catalogue, const Rig &rig, Facts &facts) {
  using Variants = std::vector<std::pair<std::string, Packing>>;
  bool usable = true;
  const auto add = [&](bool blocking, Launch launch, const Variants &variants) {
    std::shared_ptr<NcclComm> comm;
    for (const auto &variant : variants) {
      if (!usable || !rig.options.wants(variant.first)) continue;
      announce(rig, variant.first);
      if (!comm) comm = NcclComm::create(rig, blocking);
      usable = comm != nullptr;
      facts["nccl"] = describe_nccl() + (usable ? "" : " (no NCCL peers: it cannot start on these ranks)");
      if (!usable) return;
      catalogue.push_back({variant.first, [&rig, comm, launch, packing = variant.second](const Workload &work) {
                             if (!suits(work, packing)) return std::unique_ptr<NcclPeer>();
                             return std::make_unique<NcclPeer>(rig, work, *comm, packing, launch);
                           }});
    }
  };
  // Graphs get a communicator of their own: once one has been captured, its plain launches are slower too.
  add(true, Launch::calls, {{"nccl", Packing::none}, {"nccl-packed", Packing::by_hand}});
  add(true, Launch::graph, {{"nccl-graph", Packing::none}, {"nccl-packed-graph", Packing::by_hand}});
  add(false, Launch::calls, {{"nccl-nonblocking", Packing::none}});
}

std::optional<double> device_memory_of_nccl(const Rig &rig, const Workload &work) {
  const double before = *device_memory_in_use();
  const std::shared_ptr<NcclComm> comm = NcclComm::create(rig, true);
  if (!comm) return {};
  NcclPeer(rig, work, *comm, Packing::none, Launch::calls).run();
  return *device_memory_in_use() - before;
}

}  // namespace bench
