// The time loops, written once. A contender supplies only the communication.
#pragma once

#include "graph.hpp"
#include "platform.hpp"
#include "state.hpp"

namespace bench {

class LoopContender {
 public:
  LoopContender(const Rig &rig, const Loop &loop, FrameMemory memory = backend_memory)
      : rig_(rig), loop_(loop), state_(rig, loop, memory) {}
  virtual ~LoopContender() = default;
  LoopContender(const LoopContender &) = delete;
  LoopContender &operator=(const LoopContender &) = delete;

  // What is timed: that many steps, until the host knows that they are done.
  void run(int steps);
  // Collective. From now on `run` replays a graph, and takes multiples of `graph_steps`. No contender may pass a step's
  // number from the host, since every replay would repeat it.
  void capture();
  void destroy_graph() { graph_.reset(); }
  const LoopState &state() const { return state_; }

 protected:
  // These are in the order of the rig's stream, and need not wait.
  virtual void exchange(const std::vector<Transfer> &transfers) = 0;
  virtual void exchange_after_kernel(const std::vector<Transfer> &transfers) { exchange(transfers); }
  virtual void exchange_halos(int field) { exchange_after_kernel(state_.halos(field)); }
  virtual void sum(Reduction reduction) = 0;
  // By hand: gather, exchange, scatter.
  virtual void exchange_indexed(int set);
  // By hand: the counts, a wait until the host has them, and then that many particles.
  virtual void migrate();

  virtual void wait() { synchronize(rig_.stream); }

  const Rig &rig_;
  const Loop loop_;

 private:
  // Of any loop but vary. Steps differ only in which of two fields, or sets of cells, they fill.
  void queue_step(int parity);

  const LoopState state_;
  Pinned host_counts_{nullptr, release_pinned};  // made in the warm-up, by those who need it
  std::vector<Transfer> counted_;
  std::optional<backend::Graph> graph_;
};

struct LoopEntry {
  std::string name;
  // Collective. Null where this contender cannot do that loop.
  std::function<std::unique_ptr<LoopContender>(const Loop &)> make;
};
using LoopCatalogue = std::vector<LoopEntry>;

// These add only what the options want.
void add_gpuwire_loops(LoopCatalogue &catalogue, const Rig &rig);
void add_mpi_loops(LoopCatalogue &catalogue, const Rig &rig, const std::string &name);
// Collective. The platform's peers; notes which could not start, and why.
void add_loop_peers(LoopCatalogue &catalogue, const Rig &rig, Facts &facts);

// What every contender's result must equal: blocking MPI calls, on copies in host memory.
std::unique_ptr<LoopContender> make_reference(const Rig &rig, const Loop &loop);

}  // namespace bench
