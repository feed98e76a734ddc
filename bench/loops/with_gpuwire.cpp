// gpuwire in a time loop, as docs/porting.md has it, with every check on.
#include "example.h"
#include "loops/contender.hpp"

namespace bench {
namespace {

class Group {
 public:
  explicit Group(gpuwire_comm *comm) { check(gpuwire_group_create(comm, &group_)); }
  ~Group() { check(gpuwire_group_destroy(&group_)); }
  Group(const Group &) = delete;
  Group &operator=(const Group &) = delete;

  void add(const std::vector<Transfer> &transfers) {
    int32_t tag = 0;
    for (const auto &[sent, received, to_rank, from_rank] : transfers) {
      check(gpuwire_group_send(group_, sent.data, sent.bytes(), to_rank, tag));
      check(gpuwire_group_recv(group_, received.data, received.bytes(), from_rank, tag));
      ++tag;
    }
  }
  gpuwire_group *get() const { return group_; }

 private:
  gpuwire_group *group_ = nullptr;
};

// Clears and fills one group at each step.
class RebuiltLoop : public LoopContender {
 public:
  using LoopContender::LoopContender;

 protected:
  void post(const Group &group) {
    check(gpuwire_post(group.get(), rig_.stream.get()));
    // On the CPU there is no stream to hold the next kernel back.
    if (!on_gpu) check(gpuwire_wait(group.get()));
  }

 private:
  void exchange(const std::vector<Transfer> &transfers) override {
    check(gpuwire_group_clear(group_.get()));
    group_.add(transfers);
    post(group_);
  }

  void sum(Reduction reduction) override {
    void *stream = rig_.stream.get();
    check(gpuwire_allreduce(rig_.comm, reduction.mine, reduction.total, 1, GPUWIRE_FLOAT64, GPUWIRE_SUM, stream));
    if (!on_gpu) check(gpuwire_wait_stream(rig_.comm, stream));
  }

  void wait() override {
    if (on_gpu) check(gpuwire_wait_stream(rig_.comm, rig_.stream.get()));
  }

  Group group_{rig_.comm};
};

// A committed group keeps its addresses, so there is one for each field.
class CommittedLoop : public RebuiltLoop {
 public:
  CommittedLoop(const Rig &rig, const Loop &loop) : RebuiltLoop(rig, loop), halos_{Group(rig.comm), Group(rig.comm)} {
    for (int field = 0; field < 2; ++field) {
      halos_[field].add(state().halos(field));
      check(gpuwire_group_commit(halos_[field].get()));
    }
  }

 private:
  void exchange_halos(int field) override { post(halos_[field]); }

  Group halos_[2];
};

}  // namespace

void add_gpuwire_loops(LoopCatalogue &catalogue, const Rig &rig) {
  if (rig.options.wants("gpuwire")) {
    catalogue.push_back({"gpuwire", [&rig](const Loop &loop) {
                           return loop.kind == LoopKind::vary ? nullptr : std::make_unique<CommittedLoop>(rig, loop);
                         }});
  }
  if (rig.options.wants("gpuwire-rebuilt")) {
    catalogue.push_back(
        {"gpuwire-rebuilt", [&rig](const Loop &loop) { return std::make_unique<RebuiltLoop>(rig, loop); }});
  }
}

}  // namespace bench
