// Three ways to iterate to convergence. They make the same checks, so they stop at the same iterate. Each is
// collective, takes a function that queues one iteration, and gives the last residual relative to the first.
#pragma once

#include <cstdio>
#include <functional>

#include "cg.hpp"
#include "graph.hpp"
#include "while_graph.hpp"

namespace poisson {

constexpr double tolerance = 1e-10;  // of the residual, relative to the first
constexpr int iterations_per_check = 50;
constexpr int iterations_per_graph = 10;
static_assert(iterations_per_check % iterations_per_graph == 0);

using QueueWork = std::function<void()>;

inline void print_residual(const gpuwire::Communicator &comm, int iteration, double residual) {
  if (comm.rank() == 0) std::printf("  iteration %4d: residual %.3e\n", iteration, residual);
}

// Each call of `queue` is `stride` iterations.
inline double iterate_from_host(gpuwire::Communicator &comm, ConjugateGradients &cg, int most_iterations,
                                const QueueWork &queue, int stride = 1) {
  const double first_norm = cg.residual_norm();
  double residual = 1;
  for (int iteration = stride; residual > tolerance && iteration <= most_iterations; iteration += stride) {
    comm.set_step(iteration);
    queue();
    if (iteration % iterations_per_check != 0) continue;
    residual = cg.residual_norm() / first_norm;
    print_residual(comm, iteration, residual);
  }
  return residual;
}

inline double iterate_by_replays(gpuwire::Communicator &comm, ConjugateGradients &cg, int most_iterations,
                                 const QueueWork &queue, const backend::Stream &stream) {
  const backend::Graph graph(stream, [&] {
    for (int i = 0; i < iterations_per_graph; ++i) queue();
  });
  return iterate_from_host(comm, cg, most_iterations, [&] { graph.launch(); }, iterations_per_graph);
}

// Collective. NCCL cannot be in a conditional node, and a sum involves every rank, not only the neighbours.
inline bool is_all_direct(gpuwire::Communicator &comm, const System &system) {
  int32_t is_direct = 1;
  for (int peer = 0; peer < comm.size(); ++peer) {
    const auto halo = system.halos.find(peer);
    const size_t values = halo == system.halos.end() ? 1 : halo->second.sent.size();
    if (peer != comm.rank() && comm.route(peer, values * sizeof(double)) != "direct") is_direct = 0;
  }
  return comm.allreduce_host(is_direct, gpuwire::Op::min) == 1;
}

struct Progress {
  int iterations, goes_on;
};

// One launch and one wait. Every rank has the same bits of the residual, so all leave the loop together.
inline double iterate_on_gpu(gpuwire::Communicator &comm, ConjugateGradients &cg, int most_iterations,
                             const QueueWork &queue, const backend::Stream &stream) {
  const double first_norm = cg.residual_norm();
  const backend::Array<Progress> progress(std::vector<Progress>(1), stream);
  Progress *p = progress.data();
  const ConjugateGradients::Scalars *s = cg.scalars();
  const auto decide = [=] HOST_DEVICE(int64_t) {
    const bool is_checked = ++p->iterations % iterations_per_check == 0;
    // After a failure the sums are garbage, and only the limit is sure to end the loop.
    p->goes_on = p->iterations < most_iterations && (!is_checked || sqrt(s->rr) / first_norm > tolerance);
  };

  const backend::Graph graph = backend::while_graph(stream, &p->goes_on, [&] {
    queue();
    backend::for_each(1, stream, decide);
  });
  graph.launch();
  const double residual = cg.residual_norm() / first_norm;
  print_residual(comm, progress.download(stream)[0].iterations, residual);
  return residual;
}

}  // namespace poisson
