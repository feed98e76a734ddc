#pragma once

#include "contender.hpp"

namespace bench {

// Times are those of the slowest rank.
struct Timing {
  std::string contender;
  double median_us = 0, p99_us = 0, mean_us = 0;
  size_t samples = 0;
  bool correct = true;
};

struct RowResult {
  std::string name;
  size_t messages, bytes;  // that one rank sends
  std::vector<Timing> timings;
  std::string route{};  // gpuwire's, from this rank; empty if it is not known
};

// Collective. Checks and times every contender that can do the row. They take turns in short blocks, so that a
// change in clocks or load falls on all alike.
RowResult time_row(const Rig &rig, const Catalogue &catalogue, const Workload &work, double seconds);

// Collective. Sorts the samples, which are in seconds, and gives `timing` their figures.
void summarise(std::vector<double> &samples, Timing &timing);

double seconds_now();

}  // namespace bench
