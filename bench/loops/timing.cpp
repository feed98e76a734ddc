#include "loops/timing.hpp"

#include <algorithm>

#include "progress.hpp"
#include "ranks.hpp"
#include "routes.hpp"

namespace bench {
namespace {

constexpr size_t fewest_loop_turns = 3;
constexpr int warm_up_steps = 100;
static_assert(warm_up_steps % graph_steps == 0);

struct LoopRunner {
  std::unique_ptr<LoopContender> contender;
  Timing timing;
  std::vector<double> samples{};
};

// Gives the slowest rank's time for a step.
double run_from_start(const Rig &rig, LoopContender &contender, int steps) {
  contender.state().reset();
  synchronize(rig.stream);
  // This also keeps a one-sided peer from writing to a rank that has yet to reset its memory.
  MPI_Barrier(MPI_COMM_WORLD);
  const double began = seconds_now();
  contender.run(steps);
  return largest_of_ranks(seconds_now() - began) / steps;
}

// The messages and bytes that a rank sends in an average step.
RowResult describe(const Loop &loop, const LoopState &state) {
  if (loop.kind == LoopKind::indexed) return {loop.name, state.packed_halos().size(), halo_cells * sizeof(Word), {}};
  if (loop.kind == LoopKind::migrate) {
    const size_t neighbours = state.particles().size();
    return {loop.name, neighbours, neighbours * mean_particles * particle_words * sizeof(Word), {}};
  }
  size_t messages = 0, bytes = 0;
  for (int step = 0; step < loop.steps; ++step) {
    for (const Transfer &transfer : loop.kind == LoopKind::vary ? state.messages(step) : state.halos(step % 2)) {
      ++messages;
      bytes += transfer.sent.bytes();
    }
  }
  return {loop.name, messages / loop.steps, bytes / loop.steps, {}};
}

std::string route_of(const Rig &rig, const Loop &loop, const LoopState &state) {
  Routes routes(rig);
  if (loop.has_fields()) routes.add_group(state.halos(0));
  if (loop.kind == LoopKind::cg) routes.add_reduction();
  if (loop.kind == LoopKind::indexed) routes.add_group(state.packed_halos());
  if (loop.kind == LoopKind::migrate) routes.add_message(mean_particles * particle_words * sizeof(Word));
  for (int step = 0; loop.kind == LoopKind::vary && step < loop.steps; ++step) routes.add_group(state.messages(step));
  return routes.names();
}

}  // namespace

RowResult time_loop(const Rig &rig, const LoopCatalogue &catalogue, const Loop &loop, double seconds) {
  announce(rig);
  const std::unique_ptr<LoopContender> reference = make_reference(rig, loop);
  run_from_start(rig, *reference, loop.steps);
  RowResult result = describe(loop, reference->state());
  result.route = route_of(rig, loop, reference->state());

  std::vector<LoopRunner> runners;
  for (const LoopEntry &entry : catalogue) {
    announce(rig, entry.name);
    std::unique_ptr<LoopContender> contender = entry.make(loop);
    if (!contender) continue;
    if (loop.in_graph) {
      // Plain steps first make the connections and load the kernels.
      run_from_start(rig, *contender, 2);
      contender->capture();
    }
    run_from_start(rig, *contender, std::min(loop.steps, warm_up_steps));
    runners.push_back({std::move(contender), {entry.name}});
  }
  if (runners.empty()) return result;

  const double deadline = seconds_now() + seconds;
  for (size_t turn = 0; turn < fewest_loop_turns || on_all_ranks(seconds_now() < deadline); ++turn) {
    for (size_t i = 0; i < runners.size(); ++i) {
      auto &[contender, timing, samples] = runners[(i + turn) % runners.size()];
      announce(rig, timing.contender);
      samples.push_back(run_from_start(rig, *contender, loop.steps));
      if (!on_all_ranks(contender->state().equals(reference->state()))) timing.correct = false;
    }
  }

  for (auto &[contender, timing, samples] : runners) {
    announce(rig, timing.contender);
    contender->destroy_graph();  // before the groups and the memory that it uses
    contender.reset();
    summarise(samples, timing);
    result.timings.push_back(timing);
  }
  announce(rig);
  return result;
}

}  // namespace bench
