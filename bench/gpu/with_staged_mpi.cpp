// Peers for an MPI that knows nothing of GPUs: the bytes pass through pinned host memory.
#include <algorithm>

#include "cuda.hpp"
#include "with_mpi.hpp"

namespace bench {
namespace {

// One large message in pieces, so that the copy out, MPI and the copy in all run at once.
class Pipeline : public Contender {
 public:
  Pipeline(const Rig &rig, const Workload &work)
      : Contender(rig, work),
        transfer_(work.transfers[0]),
        words_(transfer_.sent.words()),
        piece_(std::clamp(work.bytes() / 8, mebibyte / 4, 4 * mebibyte) / sizeof(Word)),
        pieces_((words_ + piece_ - 1) / piece_),
        outgoing_(pinned_words(words_)),
        incoming_(pinned_words(words_)),
        copied_out_(pieces_),
        sends_(pieces_),
        receives_(pieces_) {}

  void run() override {
    for (size_t i = 0; i < pieces_; ++i) {
      queue_copy(outgoing_.get() + i * piece_, transfer_.sent.data + i * piece_, bytes_of(i), rig_.stream);
      CHECK_CUDA(cudaEventRecord(copied_out_[i].get(), raw(rig_.stream)));
      MPI_Irecv(incoming_.get() + i * piece_, bytes_of(i), MPI_BYTE, transfer_.from_rank, 0, MPI_COMM_WORLD,
                &receives_[i]);
    }
    for (size_t sent = 0, received = 0; sent < pieces_ || received < pieces_;) {
      while (sent < pieces_ && try_send(sent)) ++sent;
      if (received < pieces_ && try_copy_in(received)) ++received;
    }
    for (MPI_Request &request : sends_) MPI_Wait(&request, MPI_STATUS_IGNORE);
    synchronize(rig_.side_stream);
  }

 private:
  int bytes_of(size_t i) const { return int(std::min(piece_, words_ - i * piece_) * sizeof(Word)); }

  bool try_send(size_t i) {
    const cudaError_t copied_out = cudaEventQuery(copied_out_[i].get());
    if (copied_out == cudaErrorNotReady) {
      (void)cudaGetLastError();  // or the next kernel launch may be blamed for it
      return false;
    }
    CHECK_CUDA(copied_out);
    MPI_Isend(outgoing_.get() + i * piece_, bytes_of(i), MPI_BYTE, transfer_.to_rank, 0, MPI_COMM_WORLD, &sends_[i]);
    return true;
  }

  bool try_copy_in(size_t i) {
    int arrived;
    MPI_Test(&receives_[i], &arrived, MPI_STATUS_IGNORE);
    if (!arrived) return false;
    queue_copy(transfer_.received.data + i * piece_, incoming_.get() + i * piece_, bytes_of(i), rig_.side_stream);
    return true;
  }

  const Transfer &transfer_;
  size_t words_, piece_, pieces_;
  Pinned outgoing_, incoming_;
  std::vector<Event> copied_out_;
  std::vector<MPI_Request> sends_, receives_;
};

class StagedSum : public Contender {
 public:
  using Contender::Contender;

  void run() override {
    const Transfer &only = work_.transfers[0];
    backend::copy(word_.get(), only.sent.data, sizeof(Word), rig_.stream.get());
    MPI_Allreduce(MPI_IN_PLACE, word_.get(), 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    backend::copy(only.received.data, word_.get(), sizeof(Word), rig_.stream.get());
  }

 private:
  Pinned word_ = pinned_words(1);
};

std::unique_ptr<Contender> make_staged(const Rig &rig, const Workload &work) {
  if (work.row.kind == Kind::reduction) return std::make_unique<StagedSum>(rig, work);
  if (work.is_reduction() || (!work.gains_from_packing() && work.bytes() > 4 * mebibyte)) return nullptr;
  // The kernels write and read the pinned frames themselves, which saves a copy each way.
  return make_mpi(rig, work, Plan(rig, work, {allocate_pinned, release_pinned}), Requests::fresh);
}

std::unique_ptr<Contender> make_pipeline(const Rig &rig, const Workload &work) {
  // Pinning more than this takes longer than a whole row.
  if (work.gains_from_packing() || work.bytes() < mebibyte || work.bytes() > 256 * mebibyte) return nullptr;
  return std::make_unique<Pipeline>(rig, work);
}

}  // namespace

void add_staged_mpi(Catalogue &catalogue, const Rig &rig) {
  catalogue.push_back({"staged-mpi", [&rig](const Workload &work) { return make_staged(rig, work); }});
  catalogue.push_back({"staged-mpi-pipelined", [&rig](const Workload &work) { return make_pipeline(rig, work); }});
}

}  // namespace bench
