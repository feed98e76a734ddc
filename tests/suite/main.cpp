#include "parts.hpp"

#include <algorithm>
#include <map>

int main(int argc, char **argv) {
  using namespace suite;
  const std::map<std::string, std::vector<void (*)(Plan &)>> parts = {
      {"conformance",
       {plan_matching, plan_streams, plan_memory, plan_freed_buffers, plan_reductions, plan_floating_point,
        plan_irregular, plan_distributions, plan_exact_sums, plan_locations, plan_bad_input, plan_bad_irregular,
        plan_bad_collectives, plan_settings, plan_shapes, plan_routes, plan_graphs,
        plan_large_groups, plan_surroundings}},
      {"faults",
       {plan_false_alarms, plan_suspensions, plan_links, plan_starts, plan_losses, plan_stalls, plan_mismatches,
        plan_bad_counts, plan_delays, plan_reports, plan_forks, plan_printing, plan_endings, plan_graph_faults,
        plan_queues}},
      {"soak", {plan_soak}},
      {"cycles", {plan_cycles}},
      {"layouts", {plan_layouts}},
  };

  const Options options = Options::parse(argc, argv);
  const auto part = parts.find(options.part);
  if (part == parts.end()) {
    std::fprintf(stderr, "gpuwire-suite: there is no part called '%s'; see --help\n", options.part.c_str());
    return 2;
  }
  Plan plan{options, {}};
  for (const auto add_cases : part->second) add_cases(plan);
  const bool with_mpi = !options.mpi.empty();
  const auto unwanted = [&](const Case &test) {
    return !options.selects(test.name) || (with_mpi && (test.threads || test.fixed_addresses));
  };
  plan.cases.erase(std::remove_if(plan.cases.begin(), plan.cases.end(), unwanted), plan.cases.end());
  // MPI has to start anew for each number of ranks.
  const auto by_ranks = [](const Case &a, const Case &b) { return a.ranks < b.ranks; };
  if (with_mpi) std::stable_sort(plan.cases.begin(), plan.cases.end(), by_ranks);
  if (plan.cases.empty()) {
    std::fprintf(stderr, "gpuwire-suite: the filter leaves no case; see --list\n");
    return 2;
  }

  if (options.list) {
    for (const Case &test : plan.cases) std::puts(test.name.c_str());
    return 0;
  }
  return options.worker >= 0 ? serve_as_worker(plan) : run_plan(plan, argv);
}
