// MPI in a time loop. Its default error handler ends the job, so its results are not examined here.
#include "example.h"
#include "loops/contender.hpp"

namespace bench {
namespace {

// On the backend's memory. MPI knows no streams, so the host waits for the kernels before each call.
class MpiLoop : public LoopContender {
 public:
  using LoopContender::LoopContender;

 private:
  void exchange(const std::vector<Transfer> &transfers) override {
    const int count = int(transfers.size());
    requests_.resize(2 * count);
    for (int tag = 0; tag < count; ++tag) {
      const Region &into = transfers[tag].received;
      MPI_Irecv(into.data, int(into.words()), MPI_UINT64_T, transfers[tag].from_rank, tag, MPI_COMM_WORLD,
                &requests_[tag]);
    }
    for (int tag = 0; tag < count; ++tag) {
      const Region &from = transfers[tag].sent;
      MPI_Isend(from.data, int(from.words()), MPI_UINT64_T, transfers[tag].to_rank, tag, MPI_COMM_WORLD,
                &requests_[count + tag]);
    }
    MPI_Waitall(2 * count, requests_.data(), ignored_);
  }

  void exchange_after_kernel(const std::vector<Transfer> &transfers) override {
    synchronize(rig_.stream);
    exchange(transfers);
  }

  void sum(Reduction reduction) override {
    synchronize(rig_.stream);
    MPI_Allreduce(reduction.mine, reduction.total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }

  // Each call has already waited, and only a scatter follows one.
  void wait() override {
    if (!state().packed_halos().empty()) synchronize(rig_.stream);
  }

  std::vector<MPI_Request> requests_;
  MPI_Status *ignored_ = MPI_STATUSES_IGNORE;  // as a literal, MPICH's draws a false warning from GCC
};

class ReferenceLoop : public LoopContender {
 public:
  using LoopContender::LoopContender;

 private:
  void exchange(const std::vector<Transfer> &transfers) override {
    for (const auto &[sent, received, to_rank, from_rank] : transfers) {
      std::vector<Word> outgoing(sent.words()), incoming(received.words());
      backend::copy(outgoing.data(), sent.data, sent.bytes(), rig_.stream.get());
      MPI_Sendrecv(outgoing.data(), int(outgoing.size()), MPI_UINT64_T, to_rank, 0, incoming.data(),
                   int(incoming.size()), MPI_UINT64_T, from_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      backend::copy(received.data, incoming.data(), received.bytes(), rig_.stream.get());
    }
  }

  void sum(Reduction reduction) override {
    double value;
    backend::copy(&value, reduction.mine, sizeof value, rig_.stream.get());
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    backend::copy(reduction.total, &value, sizeof value, rig_.stream.get());
  }
};

}  // namespace

void add_mpi_loops(LoopCatalogue &catalogue, const Rig &rig, const std::string &name) {
  if (!rig.options.wants(name)) return;
  catalogue.push_back({name, [&rig](const Loop &loop) {
                         if (loop.in_graph) return std::unique_ptr<MpiLoop>();
                         // Nobody would hand MPI the counts in device memory, when the host needs them anyway.
                         if (on_gpu && loop.kind == LoopKind::migrate) return std::unique_ptr<MpiLoop>();
                         return std::make_unique<MpiLoop>(rig, loop);
                       }});
}

std::unique_ptr<LoopContender> make_reference(const Rig &rig, const Loop &loop) {
  return std::make_unique<ReferenceLoop>(rig, loop);
}

}  // namespace bench
