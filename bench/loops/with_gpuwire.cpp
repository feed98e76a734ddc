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

  void add_indexed(Word *mesh, const std::vector<IndexedHalo> &halos) {
    constexpr size_t cell = sizeof(Word);
    int32_t tag = 0;
    for (const auto &[sent, received, to_rank, from_rank] : halos) {
      check(gpuwire_group_send_indexed(group_, mesh, cell, mesh_cells, sent.data(), sent.size(), to_rank, tag));
      check(gpuwire_group_recv_indexed(group_, mesh, cell, mesh_cells, received.data(), received.size(), from_rank,
                                       tag));
      ++tag;
    }
  }

  void add_counted(const std::vector<Transfer> &particles, const std::vector<Transfer> &counts) {
    constexpr size_t particle = particle_words * sizeof(Word);
    for (int32_t tag = 0; tag < int32_t(particles.size()); ++tag) {
      const auto &[sent, received, to_rank, from_rank] = particles[tag];
      auto *leaving = reinterpret_cast<int64_t *>(counts[tag].sent.data);
      auto *arrived = reinterpret_cast<int64_t *>(counts[tag].received.data);
      check(gpuwire_group_send_counted(group_, sent.data, particle, particle_capacity, leaving, to_rank, tag));
      check(gpuwire_group_recv_counted(group_, received.data, particle, particle_capacity, arrived, from_rank, tag));
    }
  }

  gpuwire_group *get() const { return group_; }

 private:
  gpuwire_group *group_ = nullptr;
};

// Clears and fills one group at each step.
class RebuiltLoop : public LoopContender {
 public:
  RebuiltLoop(const Rig &rig, const Loop &loop) : LoopContender(rig, loop) { check(gpuwire_warm_up_all(rig.comm)); }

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
    if (!on_gpu) return;
    // In vary the exchange is all that there is to wait for.
    check(loop_.kind == LoopKind::vary ? gpuwire_wait(group_.get()) : gpuwire_wait_stream(rig_.comm, rig_.stream.get()));
  }

  Group group_{rig_.comm};
};

// A committed group keeps its addresses, so there is one for each field, or set of cells.
class CommittedLoop : public RebuiltLoop {
 public:
  CommittedLoop(const Rig &rig, const Loop &loop) : RebuiltLoop(rig, loop), groups_{Group(rig.comm), Group(rig.comm)} {
    for (int parity = 0; parity < (loop.kind == LoopKind::migrate ? 1 : 2); ++parity) {
      Group &group = groups_[parity];
      if (loop.has_fields()) group.add(state().halos(parity));
      if (loop.kind == LoopKind::indexed) group.add_indexed(state().mesh(), state().indexed_halos(parity));
      if (loop.kind == LoopKind::migrate) group.add_counted(state().particles(), state().counts());
      check(gpuwire_group_commit(group.get()));
    }
  }

 private:
  void exchange_halos(int field) override { post(groups_[field]); }
  void exchange_indexed(int set) override { post(groups_[set]); }
  void migrate() override { post(groups_[0]); }

  Group groups_[2];
};

}  // namespace

void add_gpuwire_loops(LoopCatalogue &catalogue, const Rig &rig) {
  if (rig.options.wants("gpuwire")) {
    catalogue.push_back({"gpuwire", [&rig](const Loop &loop) {
                           return loop.kind == LoopKind::vary ? nullptr : std::make_unique<CommittedLoop>(rig, loop);
                         }});
  }
  if (rig.options.wants("gpuwire-rebuilt")) {
    catalogue.push_back({"gpuwire-rebuilt", [&rig](const Loop &loop) {
                           const bool suits = !loop.in_graph && (loop.has_fields() || loop.kind == LoopKind::vary);
                           return suits ? std::make_unique<RebuiltLoop>(rig, loop) : nullptr;
                         }});
  }
}

}  // namespace bench
