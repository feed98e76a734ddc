// A time loop's memory on one rank, and its kernels. The ranks form a ring.
#pragma once

#include "plan.hpp"

namespace bench {

enum class LoopKind { halo, cg, vary, indexed, migrate };

// Even, so that each replay begins with the same one of the two fields.
constexpr int graph_steps = 20;

struct Loop {
  std::string name;
  LoopKind kind;
  int steps;              // of one turn
  bool in_graph = false;  // if so, a turn is a whole number of replays

  bool has_fields() const { return kind == LoopKind::halo || kind == LoopKind::cg; }
};

std::optional<Loop> parse_loop(const std::string &name, int steps);

constexpr int field_edge = 256;  // doubles in a row, and rows on a rank

constexpr int64_t mesh_cells = 200000, halo_cells = 20000;  // of a double each; the halo is that of all neighbours

// For each neighbour. From half to one and a half times the mean leave in a step.
constexpr int64_t mean_particles = 1000, particle_capacity = 4096;
constexpr int64_t particle_words = 8;

// The cells of the mesh that go to one neighbour, and those that come from one.
struct IndexedHalo {
  std::vector<int64_t> sent, received;
  int to_rank, from_rank;
};

// One 8-byte sum over the ranks.
struct Reduction {
  const double *mine;
  double *total;
};

class LoopState {
 public:
  // Collective if `memory` is.
  LoopState(const Rig &rig, const Loop &loop, FrameMemory memory);

  // The rows of field 0 or 1 that go to the rank before, and to the rank after.
  const std::vector<Transfer> &halos(int field) const { return halos_[field]; }
  // A message for each neighbour. Each step has its own size and addresses, so that all that arrives is kept.
  const std::vector<Transfer> &messages(int step) const { return messages_[step]; }
  // The first or second of a cg step.
  Reduction reduction(int which) const;

  // These fill set 0 or 1 of the cells from the other, so that a step sends what the step before received.
  std::vector<IndexedHalo> indexed_halos(int set) const;
  Word *mesh() const { return data_.get(); }
  // What `gather` fills and `scatter` reads: a message for each neighbour.
  const std::vector<Transfer> &packed_halos() const { return packed_halos_; }

  // For each neighbour, the whole capacity and its count. The counts lie together: those sent, then those received.
  const std::vector<Transfer> &particles() const { return particles_; }
  const std::vector<Transfer> &counts() const { return counts_; }

  // Each of these queues one kernel.
  void reset() const;
  void sweep_into(int field) const;
  // Makes this rank's term from the field's halos and from every total so far.
  void prepare_reduction(int which, int field) const;
  void gather(int set) const;
  void scatter(int set) const;
  // Makes the particles that leave, and their counts, from all that have arrived so far.
  void move_particles() const;

  // Whether every word has the same bits as in `other`.
  bool equals(const LoopState &other) const;

 private:
  Word *field_at(int field) const;
  Word *scalars() const { return field_at(2); }
  void lay_out_halos();
  void lay_out_messages(int steps);
  void lay_out_mesh();
  void lay_out_particles();

  const Rig &rig_;
  const int64_t words_;
  const std::unique_ptr<Word, void (*)(void *)> data_;
  std::vector<Transfer> halos_[2];
  std::vector<std::vector<Transfer>> messages_;
  std::vector<Transfer> packed_halos_, particles_, counts_;
  // Only the peers use these, so they are no part of the result.
  std::optional<backend::Array<int32_t>> sent_cells_[2], received_cells_[2];
  std::optional<backend::Array<Word>> packed_;
};

}  // namespace bench
