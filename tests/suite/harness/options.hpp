// The command line, and the set-ups that it names.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace suite {

constexpr int max_ranks = 64;

/// How gpuwire is made to see the ranks spread over hosts.
enum class Hosts { one, one_for_each_rank, two, two_interleaved, of_growing_size };

struct Setup {
  const char *name;
  int32_t transport;
  bool on_gpu;
  Hosts hosts;
  bool nccl_network = false; // NCCL sees the same hosts as gpuwire
  bool nccl_shares = false;  // NCCL allows several ranks on a GPU
  bool own_gpus = false;
  bool direct_is_off = false;

  bool host() const { return !on_gpu; }
  bool gpu() const { return on_gpu; }
  bool nccl() const;
  bool mpi() const;
  bool several_hosts() const { return hosts != Hosts::one; }
  /// The transport is left to AUTO.
  bool automatic() const { return mpi() && several_hosts(); }
  int32_t transport_of(int ranks) const;
  int usual_ranks() const;
  int host_of(int rank, int ranks) const;
  /// NAME=value for each variable that makes this set-up.
  std::vector<std::string> environment(int rank, int ranks) const;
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
  /// The MPI that starts the ranks, and that their communicators are given. Empty for none.
  std::string mpi;
  int32_t thread_level = 0;
  /// Set only in the processes that the suite starts as ranks.
  int worker = -1;
  /// Set in those that MPI starts: the runner's pid, and its descriptors of the shared block and the rank's output.
  std::string inherit;

  /// Exits after --help or a mistake.
  static Options parse(int argc, char **argv);
  /// Whether an exchange moves only while its rank is in gpuwire or MPI.
  bool needs_caller() const;
  bool selects(const std::string &name) const;
  /// A number of rounds to suit the set-up, where ranks that take turns on a GPU are slow.
  int rounds(int on_host, int on_ipc, int on_nccl) const;
};

} // namespace suite
