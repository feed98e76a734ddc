// Takes a rank through the rounds in which it meets its peers. Pairs run side by side, as in a real job.
#pragma once

#include "job.hpp"
#include "options.hpp"
#include "probe.hpp"

namespace check {

/// Every call that takes a communicator is collective.
class Survey {
 public:
  Survey(const Job& job, const Options& options, Probe& probe);

  /// Lists a link for each route from each peer.
  void plan(gpuwire::Communicator& comm);
  /// All that the job's own communicator can show.
  void measure(gpuwire::Communicator& comm);
  /// Whether this rank has a link by NCCL whose small messages went by another route.
  bool lacks_nccl_latency() const;
  /// On a communicator that sends everything by NCCL.
  void measure_nccl_latency(gpuwire::Communicator& comm);

  /// Those that end at this rank, as far as they have been measured.
  const std::vector<Link>& links() const { return links_; }

 private:
  void in_rounds(gpuwire::Communicator& comm, const std::function<void(Link&)>& visit);

  const Job& job_;
  std::size_t asked_bytes_;
  Probe& probe_;
  std::vector<int> masks_;
  std::vector<Link> links_;
};

}  // namespace check
