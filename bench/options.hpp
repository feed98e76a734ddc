#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace bench {

struct Options {
  int32_t transport = 0;
  std::vector<std::string> rows, collectives, loops;
  bool costs = false;
  std::vector<std::string> peers, skipped;  // no peers means all
  double seconds = 0.5;
  int steps = 1000;  // of a loop's turn
  std::string json, progress, label, command;

  bool wants(const std::string &contender) const;
};

// Exits with the reason and the usage if the command line is wrong.
Options parse_options(int argc, char **argv);

}  // namespace bench
