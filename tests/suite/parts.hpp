// Each function adds the cases of one file.
#pragma once

#include "harness/plan.hpp"

namespace suite {

void plan_matching(Plan &plan);
void plan_shapes(Plan &plan);
void plan_routes(Plan &plan);
void plan_graphs(Plan &plan);
void plan_streams(Plan &plan);
void plan_memory(Plan &plan);
void plan_freed_buffers(Plan &plan);
void plan_reductions(Plan &plan);
void plan_floating_point(Plan &plan);
void plan_irregular(Plan &plan);
void plan_distributions(Plan &plan);
void plan_exact_sums(Plan &plan);
void plan_locations(Plan &plan);
void plan_large_groups(Plan &plan);
void plan_bad_input(Plan &plan);
void plan_bad_irregular(Plan &plan);
void plan_bad_collectives(Plan &plan);
void plan_settings(Plan &plan);
void plan_surroundings(Plan &plan);

void plan_losses(Plan &plan);
void plan_stalls(Plan &plan);
void plan_mismatches(Plan &plan);
void plan_bad_counts(Plan &plan);
void plan_reports(Plan &plan);
void plan_delays(Plan &plan);
void plan_starts(Plan &plan);
void plan_endings(Plan &plan);
void plan_false_alarms(Plan &plan);
void plan_queues(Plan &plan);
void plan_suspensions(Plan &plan);
void plan_links(Plan &plan);
void plan_forks(Plan &plan);
void plan_graph_faults(Plan &plan);
void plan_printing(Plan &plan);

void plan_soak(Plan &plan);
void plan_cycles(Plan &plan);
void plan_layouts(Plan &plan);

} // namespace suite
