#include "timing.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

#include "platform.hpp"
#include "progress.hpp"
#include "ranks.hpp"
#include "routes.hpp"

namespace bench {
namespace {

constexpr int fewest_turns = 5;
constexpr double longest_block_s = 4e-3;

struct Runner {
  std::unique_ptr<Contender> contender;
  Timing timing;
  int block = 1;
  std::vector<double> samples{};
};

// Warms a contender up with ever longer blocks, and gives the number of periods that last about `block_s`.
int calibrate(Contender &contender, double block_s) {
  for (int runs = 3;; runs *= 4) {
    std::vector<double> durations(runs);
    double before = seconds_now();
    for (double &duration : durations) {
      for (int run = 0; run < contender.period(); ++run) contender.run();
      const double after = seconds_now();
      duration = after - std::exchange(before, after);
    }
    // The median, or one hiccup would leave blocks so short that every sample followed a barrier.
    std::sort(durations.begin(), durations.end());
    const double typical_s = largest_of_ranks(durations[runs / 2]);
    if (typical_s * runs > (runs == 3 ? 8 * block_s : block_s / 4)) return int(std::max(1.0, block_s / typical_s));
  }
}

void take_turn(const Rig &rig, Runner &runner) {
  announce(rig, runner.timing.contender);
  const int period = runner.contender->period();
  const size_t first = runner.samples.size();
  runner.samples.resize(first + runner.block);
  MPI_Barrier(MPI_COMM_WORLD);
  // Untimed runs bring the ranks into step and the caches back. Neither matters to a run that fills a block.
  for (int i = 0; i < std::min(runner.block - 1, 3); ++i) runner.contender->run();
  double before = seconds_now();
  for (int i = 0; i < runner.block; ++i) {
    for (int run = 0; run < period; ++run) runner.contender->run();
    const double after = seconds_now();
    runner.samples[first + i] = (after - before) / period;
    before = after;
  }
}

}  // namespace

void summarise(std::vector<double> &samples, Timing &timing) {
  std::sort(samples.begin(), samples.end());
  timing.samples = samples.size();
  timing.median_us = 1e6 * largest_of_ranks(samples[samples.size() / 2]);
  timing.p99_us = 1e6 * largest_of_ranks(samples[samples.size() * 99 / 100]);
  timing.mean_us = 1e6 * largest_of_ranks(std::accumulate(samples.begin(), samples.end(), 0.0) / samples.size());
}

double seconds_now() {
  using Clock = std::chrono::steady_clock;
  static const Clock::time_point start = Clock::now();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

RowResult time_row(const Rig &rig, const Catalogue &catalogue, const Workload &work, double seconds) {
  std::vector<Runner> runners;
  for (const Entry &entry : catalogue) {
    announce(rig, entry.name);
    if (auto contender = entry.make(work)) runners.push_back({std::move(contender), {entry.name}});
  }
  announce(rig);
  RowResult result{work.row.name, work.transfers.size(), work.bytes(), {}, route_of(rig, work)};
  if (runners.empty()) return result;

  const double block_s = std::min(longest_block_s, seconds / runners.size() / (2 * fewest_turns));
  for (Runner &runner : runners) {
    announce(rig, runner.timing.contender);
    runner.timing.correct = on_all_ranks(runner.contender->gives_right_result());
    runner.block = calibrate(*runner.contender, block_s);
  }

  const double deadline = seconds_now() + seconds;
  for (size_t turn = 0; turn < fewest_turns || on_all_ranks(seconds_now() < deadline); ++turn) {
    for (size_t i = 0; i < runners.size(); ++i) take_turn(rig, runners[(i + turn) % runners.size()]);
  }

  for (Runner &runner : runners) {
    announce(rig, runner.timing.contender);
    if (!on_all_ranks(runner.contender->gives_right_result())) runner.timing.correct = false;
    summarise(runner.samples, runner.timing);
    result.timings.push_back(runner.timing);
  }
  announce(rig);
  return result;
}

}  // namespace bench
