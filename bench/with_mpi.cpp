// MPI's default error handler ends the job, so its results are not examined here.
#include "with_mpi.hpp"

#include "host_sum.hpp"
#include "platform.hpp"

namespace bench {
namespace {

// Messages of one direction.
class Batch {
 public:
  Batch(const std::vector<Message> &messages, bool sends, Requests kind)
      : sends_(sends), persistent_(kind == Requests::persistent), requests_(messages.size()) {
    for (const Message &message : messages) calls_.push_back(describe(message));
    for (size_t i = 0; persistent_ && i < calls_.size(); ++i) {
      const auto &[data, count, type, peer, tag] = calls_[i];
      if (sends_) MPI_Send_init(data, count, type, peer, tag, MPI_COMM_WORLD, &requests_[i]);
      if (!sends_) MPI_Recv_init(data, count, type, peer, tag, MPI_COMM_WORLD, &requests_[i]);
    }
  }

  ~Batch() {
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (persistent_) MPI_Request_free(&requests_[i]);
      if (calls_[i].type != MPI_UINT64_T) MPI_Type_free(&calls_[i].type);
    }
  }

  void start() {
    if (persistent_ && !requests_.empty()) MPI_Startall(int(requests_.size()), requests_.data());
    for (size_t i = 0; !persistent_ && i < calls_.size(); ++i) {
      const auto &[data, count, type, peer, tag] = calls_[i];
      if (sends_) MPI_Isend(data, count, type, peer, tag, MPI_COMM_WORLD, &requests_[i]);
      if (!sends_) MPI_Irecv(data, count, type, peer, tag, MPI_COMM_WORLD, &requests_[i]);
    }
  }

  void wait() { MPI_Waitall(int(requests_.size()), requests_.data(), ignored_); }

 private:
  struct Call {
    Word *data;
    int count;
    MPI_Datatype type;
    int peer, tag;
  };

  static Call describe(const Message &message) {
    constexpr int portable_tags = 32768;  // beyond them, MPI's ordering keeps the match
    const Region &region = message.region;
    const int tag = message.tag % portable_tags;
    if (region.contiguous()) return {region.data, int(region.words()), MPI_UINT64_T, message.peer, tag};
    MPI_Datatype plane, box;
    MPI_Type_vector(region.height, region.width, int(region.row), MPI_UINT64_T, &plane);
    MPI_Type_create_hvector(region.depth, 1, region.plane * sizeof(Word), plane, &box);
    MPI_Type_commit(&box);
    MPI_Type_free(&plane);
    return {region.data, 1, box, message.peer, tag};
  }

  bool sends_, persistent_;
  std::vector<Call> calls_;
  std::vector<MPI_Request> requests_;
  MPI_Status *ignored_ = MPI_STATUSES_IGNORE;  // as a literal, MPICH's draws a false warning from GCC
};

class MpiExchange : public Peer {
 public:
  MpiExchange(const Rig &rig, const Workload &work, Plan plan, Requests requests)
      : Peer(rig, work),
        plan_(std::move(plan)),
        sends_(plan_.sends, true, requests),
        receives_(plan_.receives, false, requests),
        sends_follow_kernel_(on_gpu && plan_.packs() && !plan_.sends.empty()) {}

 private:
  void begin(const backend::Stream &stream) override {
    plan_.pack(stream);
    receives_.start();
    if (!sends_follow_kernel_) sends_.start();
  }

  void end(const backend::Stream &stream) override {
    if (sends_follow_kernel_) {
      synchronize(stream);
      sends_.start();
    }
    receives_.wait();
    // Unpacking on the CPU first would keep the other end waiting for this one's sends.
    if (on_gpu) plan_.unpack(stream);
    sends_.wait();
    if (!on_gpu) plan_.unpack(stream);
  }

  bool leaves_work_on_stream() const override { return plan_.packs(); }

  Plan plan_;
  Batch sends_, receives_;
  bool sends_follow_kernel_;
};

class MpiSum : public Contender {
 public:
  using Contender::Contender;

  void run() override {
    const Transfer &only = work_.transfers[0];
    MPI_Allreduce(only.sent.data, only.received.data, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  }
};

class MpiSumOnHost : public HostSum {
 public:
  using HostSum::HostSum;

 private:
  void add_up(const Word *mine, Word *total) override {
    MPI_Allreduce(mine, total, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  }
};

// MPI would move a strided datatype in device memory with a separate copy for each row, so nobody uses one there.
bool goes_unpacked(const Workload &work) { return !work.is_reduction() && !(on_gpu && work.is_strided()); }

}  // namespace

std::unique_ptr<Contender> make_mpi(const Rig &rig, const Workload &work, Plan plan, Requests requests) {
  return std::make_unique<MpiExchange>(rig, work, std::move(plan), requests);
}

void add_mpi(Catalogue &catalogue, const Rig &rig, const std::string &name) {
  catalogue.push_back({name, [&rig](const Workload &work) -> std::unique_ptr<Contender> {
                         if (work.row.kind == Kind::reduction) return std::make_unique<MpiSum>(rig, work);
                         return goes_unpacked(work) ? make_mpi(rig, work, Plan(work), Requests::fresh) : nullptr;
                       }});
  catalogue.push_back({name + "-persistent", [&rig](const Workload &work) {
                         return goes_unpacked(work) ? make_mpi(rig, work, Plan(work), Requests::persistent) : nullptr;
                       }});
  catalogue.push_back({name + "-packed", [&rig](const Workload &work) -> std::unique_ptr<Contender> {
                         if (!work.gains_from_packing()) return nullptr;
                         return make_mpi(rig, work, Plan(rig, work, backend_memory), Requests::persistent);
                       }});
}

void add_mpi_host_sum(Catalogue &catalogue, const Rig &rig) {
  catalogue.push_back({"mpi", [&rig](const Workload &work) -> std::unique_ptr<Contender> {
                         if (work.row.kind != Kind::host_reduction) return nullptr;
                         return std::make_unique<MpiSumOnHost>(rig, work);
                       }});
}

}  // namespace bench
