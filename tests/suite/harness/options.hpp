// The command line, and the set-ups that it names.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace suite {

constexpr int max_ranks = 64;

struct Setup {
  const char *name;
  int32_t transport;
  bool nccl_network;   // NCCL takes each rank for a host of its own
  bool nccl_shares;    // NCCL allows several ranks on a GPU
  bool distinct_hosts; // gpuwire takes each rank for a host of its own
  bool own_gpus;

  bool host() const;
  bool gpu() const { return !host(); }
  bool nccl() const;
  /// NAME=value for each variable that makes this set-up.
  std::vector<std::string> environment(int rank) const;
};

struct Options {
  std::string part;
  Setup setup{};
  int ranks = 0;
  int jobs = 1;
  int count = 0;
  int max_failures = 0;
  uint64_t seed = 1;
  double timeout = 1;
  double slack = 0;
  bool quick = false;
  bool list = false;
  bool verbose = false;
  bool quiet = false;
  std::vector<std::string> filters;
  /// Set only in the processes that the suite starts as ranks.
  int worker = -1;

  /// Exits after --help or a mistake.
  static Options parse(int argc, char **argv);
  bool selects(const std::string &name) const;
  /// A number of rounds to suit the set-up, where ranks that take turns on a GPU are slow.
  int rounds(int on_host, int on_ipc, int on_nccl) const;
};

} // namespace suite
