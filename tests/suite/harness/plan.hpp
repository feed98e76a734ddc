// The cases of a run. The runner and each rank build the same plan from the same command line.
#pragma once

#include "options.hpp"
#include "shared_block.hpp"

#include <deque>
#include <functional>

namespace suite {

class Rank;

struct Case {
  /// Runs in the runner once every rank has passed, with all that they wrote. Returns a complaint, or nothing.
  using Review = std::function<std::string(const SharedBlock &, int ranks, const std::string &output)>;

  std::string name;
  std::function<void(Rank &)> body;
  int ranks = 0;
  double seconds = 40;
  bool threads = false;
  bool isolated = false;
  bool fixed_addresses = false;
  std::vector<std::string> environment;
  std::vector<Review> reviews;

  Case &with_ranks(int count);
  Case &with_at_least(int count) { return with_ranks(std::max(ranks, count)); }
  /// The time after which the runner takes the case for hung.
  Case &lasting(double limit);
  /// In new processes, which no other case will use.
  Case &in_own_processes(std::vector<std::string> variables = {});
  Case &on_threads();
  /// In new processes with ASLR off, where the machine permits that.
  Case &without_aslr();
  Case &reviewed_by(Review review);
  /// The library must write so many reports and warnings on the standard error of all ranks together.
  Case &with_reports(int count, int warnings = 0);
};

struct Plan {
  const Options &options;
  std::deque<Case> cases;

  Case &add(std::string name, std::function<void(Rank &)> body);
  /// Adds the case twice, for uncommitted and for committed groups.
  void add_both(const std::string &name, const std::function<void(Rank &, bool committed)> &body);
};

int run_plan(const Plan &plan, char **argv);
int serve_as_worker(const Plan &plan);

} // namespace suite
