// The application's own CUDA graphs, and a time loop to capture in them.
#pragma once

#include "transfer.hpp"

namespace suite {

class Graph {
public:
  /// Captures what `enqueue` puts on `stream`. The capture must come through unharmed.
  Graph(Stream stream, const std::function<void()> &enqueue, int mode = cuda::capture_global);
  ~Graph() { cuda::executable_destroy(executable_); }
  Graph(const Graph &) = delete;
  Graph &operator=(const Graph &) = delete;

  void launch(Stream stream) const { cuda::graph_launch(executable_, stream); }

private:
  cuda::Handle executable_ = nullptr;
};

/// Whether the set-up has routes that no graph can hold.
inline bool refuses_graphs(const Setup &setup) { return setup.host() || setup.mpi(); }

/// At each step a rank passes its words to the right, and rotates those that it gets by one. Rank 0 then adds the first
/// word of every other rank to a total. No step loses anything, so a byte that is wrong once shows in every later check.
class Relay {
public:
  /// Collective. It takes a first step, so that NCCL is connected.
  Relay(Rank &rank, gpuwire_comm *comm, size_t words);

  /// Queues one step, or captures it. With `overlapped` it is a start and a join.
  void step(Stream stream, bool overlapped = false) const;
  /// Takes account of steps that have been queued or launched.
  void advance(int steps);
  /// Waits, and checks every byte if the library says OK.
  gpuwire_status finish(Stream stream) const;
  void expect_guards() const;

  Group group;

private:
  uint64_t word_of(int rank, size_t index) const;

  Rank &rank_;
  gpuwire_comm *comm_;
  const size_t words_;
  const Buffer held_, arrived_, total_;
  uint64_t steps_ = 0, expected_total_ = 0;
};

} // namespace suite
