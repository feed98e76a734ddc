// gpuwire's contenders. They use only its public interface, with every check on.
#include "contender.hpp"
#include "example.h"
#include "host_sum.hpp"

namespace bench {
namespace {

class GpuwireExchange : public Contender {
 public:
  GpuwireExchange(const Rig &rig, gpuwire_comm *comm, const Workload &work, Posting posting)
      : Contender(rig, work), comm_(comm), posting_(posting) {
    check(gpuwire_group_create(comm, &group_));
    add_messages();
    if (posting == Posting::committed) check(gpuwire_group_commit(group_));
  }
  ~GpuwireExchange() override { check(gpuwire_group_destroy(&group_)); }

  void run() override {
    void *stream = rig_.stream.get();
    if (posting_ == Posting::rebuilt) {
      check(gpuwire_group_clear(group_));
      add_messages();
    }
    const bool overlaps = work_.row.kind == Kind::heat_overlapped;
    if (overlaps) {
      check(gpuwire_start(group_, stream));
      update(work_, Part::interior, rig_.stream);
      check(gpuwire_join(group_, stream));
    } else {
      check(gpuwire_post(group_, stream));
    }
    // On the CPU there is no stream to hold the stencil back.
    if (!work_.is_heat() || !stream) check(gpuwire_wait(group_));
    if (!work_.is_heat()) return;
    update(work_, overlaps ? Part::shell : Part::whole, rig_.stream);
    check(gpuwire_wait_stream(comm_, stream));
  }

 private:
  void add_messages() {
    constexpr int64_t word = sizeof(Word);
    int32_t tag = 0;
    for (const auto &[sent, received, to_rank, from_rank] : work_.transfers) {
      if (work_.is_strided()) {
        const int64_t extents[3] = {sent.width, sent.height, sent.depth};
        const int64_t strides[3] = {word, word * sent.row, word * sent.plane};
        check(gpuwire_group_send_strided(group_, sent.data, word, 3, extents, strides, to_rank, tag));
        check(gpuwire_group_recv_strided(group_, received.data, word, 3, extents, strides, from_rank, tag));
      } else {
        check(gpuwire_group_send(group_, sent.data, sent.bytes(), to_rank, tag));
        check(gpuwire_group_recv(group_, received.data, received.bytes(), from_rank, tag));
      }
      ++tag;
    }
  }

  gpuwire_comm *comm_;
  gpuwire_group *group_ = nullptr;
  Posting posting_;
};

class GpuwireSum : public Contender {
 public:
  using Contender::Contender;

  void run() override {
    const Transfer &only = work_.transfers[0];
    void *stream = rig_.stream.get();
    check(gpuwire_allreduce(rig_.comm, only.sent.data, only.received.data, 1, GPUWIRE_UINT64, GPUWIRE_SUM, stream));
    check(gpuwire_wait_stream(rig_.comm, stream));
  }
};

class GpuwireSumOnHost : public HostSum {
 public:
  using HostSum::HostSum;

 private:
  void add_up(const Word *mine, Word *total) override {
    check(gpuwire_allreduce_host(rig_.comm, mine, total, 1, GPUWIRE_UINT64, GPUWIRE_SUM));
  }
};

}  // namespace

gpuwire_comm *create_communicator(const Rig &rig) {
  gpuwire_config config{};
  config.struct_size = sizeof config;
  config.transport = rig.options.transport;
  gpuwire_comm *comm;
  check(gpuwire_create_mpi(MPI_COMM_WORLD, &config, &comm));
  return comm;
}

std::unique_ptr<Contender> make_gpuwire(const Rig &rig, gpuwire_comm *comm, const Workload &work, Posting posting) {
  return std::make_unique<GpuwireExchange>(rig, comm, work, posting);
}

void add_gpuwire(Catalogue &catalogue, const Rig &rig) {
  const auto add = [&](const char *name, Posting posting) {
    catalogue.push_back({name, [&rig, posting](const Workload &work) -> std::unique_ptr<Contender> {
                           if (!work.is_reduction()) return make_gpuwire(rig, rig.comm, work, posting);
                           if (posting != Posting::committed) return nullptr;
                           if (work.row.kind == Kind::reduction) return std::make_unique<GpuwireSum>(rig, work);
                           return std::make_unique<GpuwireSumOnHost>(rig, work);
                         }});
  };
  add("gpuwire", Posting::committed);
  add("gpuwire-uncommitted", Posting::uncommitted);
  add("gpuwire-rebuilt", Posting::rebuilt);
}

}  // namespace bench
