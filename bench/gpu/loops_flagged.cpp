// The hand-written peer: the kernels of flagged.hpp, on inboxes that the ranks map through CUDA IPC.
#include "flagged.hpp"
#include "loop_peers.hpp"

namespace bench {
namespace {

class MappedInboxes {
 public:
  // Collective.
  explicit MappedInboxes(const Rig &rig) : inboxes_{{}, rig.rank, rig.ranks, gave_up_.get()} {
    inboxes_.of[rig.rank] = reinterpret_cast<flagged::Inbox *>(mine_.data());
    CHECK_CUDA(cudaMemsetAsync(mine_.data(), 0, mine_.size(), raw(rig.stream)));
    synchronize(rig.stream);

    cudaIpcMemHandle_t own, all[flagged::most_ranks];
    if (!on_all_ranks(cudaIpcGetMemHandle(&own, mine_.data()) == cudaSuccess)) return;
    MPI_Allgather(&own, sizeof own, MPI_BYTE, all, sizeof own, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < rig.ranks; ++peer) {
      void *mapping;
      if (peer == rig.rank) continue;
      if (cudaIpcOpenMemHandle(&mapping, all[peer], cudaIpcMemLazyEnablePeerAccess) != cudaSuccess) return;
      inboxes_.of[peer] = static_cast<flagged::Inbox *>(mapping);
    }
    is_complete_ = true;
  }

  // Collective, since freeing what a peer has mapped is undefined.
  ~MappedInboxes() {
    for (int peer = 0; peer < inboxes_.ranks; ++peer) {
      if (peer != inboxes_.rank && inboxes_.of[peer]) CHECK_CUDA(cudaIpcCloseMemHandle(inboxes_.of[peer]));
    }
    MPI_Barrier(MPI_COMM_WORLD);
  }

  bool is_complete() const { return is_complete_; }
  const flagged::Inboxes &get() const { return inboxes_; }
  void check_no_timeout() const { gave_up_.check("flagged"); }

 private:
  // Smaller allocations share a block, which a handle would export whole.
  static constexpr size_t own_block = 2 * mebibyte;
  static_assert(sizeof(flagged::Inbox) <= own_block);

  const backend::Array<char> mine_{own_block};
  const TimeoutFlag gave_up_;
  flagged::Inboxes inboxes_;
  bool is_complete_ = false;
};

class FlaggedLoop : public HaloOnlyLoop {
 public:
  FlaggedLoop(const Rig &rig, const Loop &loop, const MappedInboxes &inboxes)
      : HaloOnlyLoop(rig, loop), inboxes_(inboxes) {}

 private:
  void exchange_halos(int field) override {
    flagged::exchange_halos(inboxes_.get(), state().halos(field), raw(rig_.stream));
  }
  void sum(Reduction reduction) override { flagged::sum(inboxes_.get(), reduction, raw(rig_.stream)); }

  void wait() override {
    synchronize(rig_.stream);
    inboxes_.check_no_timeout();
  }

  const MappedInboxes &inboxes_;
};

bool is_one_machine(const Rig &rig) {
  MPI_Comm host;
  int ranks;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_size(host, &ranks);
  MPI_Comm_free(&host);
  return ranks == rig.ranks;
}

}  // namespace

void add_flagged_loops(LoopCatalogue &catalogue, const Rig &rig, Facts &facts) {
  if (!is_one_machine(rig) || rig.ranks > flagged::most_ranks) {
    facts["flagged"] = "not run: it takes up to " + std::to_string(flagged::most_ranks) + " ranks, on one host";
    return;
  }
  const auto inboxes = std::make_shared<MappedInboxes>(rig);
  if (!on_all_ranks(inboxes->is_complete())) {
    (void)cudaGetLastError();  // or the next kernel launch would be blamed for it
    facts["flagged"] = "not run: the ranks cannot map each other's device memory";
    return;
  }
  catalogue.push_back({"flagged", [&rig, inboxes](const Loop &loop) {
                         if (!loop.has_fields()) return std::unique_ptr<FlaggedLoop>();
                         return std::make_unique<FlaggedLoop>(rig, loop, *inboxes);
                       }});
}

}  // namespace bench
