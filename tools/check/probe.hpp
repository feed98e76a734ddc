// Verifies and times the exchange with one peer at a time.
#pragma once

#include <gpuwire.hpp>
#include <vector>

#include "links.hpp"
#include "memory.hpp"

namespace check {

/// The sender of a link makes the same calls, for the other direction. Each adds to the link's wrong bytes.
class Probe {
 public:
  Probe(Memory& memory, std::size_t bytes);

  /// The largest message: at least the `bytes` that were asked for.
  std::size_t capacity() const { return capacity_; }

  void measure_bandwidth(gpuwire::Communicator& comm, Link& link);
  void measure_latency(gpuwire::Communicator& comm, Link& link);

 private:
  double verify_and_time(gpuwire::Communicator& comm, Link& link, std::size_t bytes, int repeats);
  void verify_burst(std::vector<gpuwire::Group>& groups, Link& link, int salt);
  double median_seconds(gpuwire::Group& group, int repeats);

  Memory& memory_;
  std::size_t capacity_;
  std::byte* send_;
  std::byte* recv_;
  std::vector<std::byte> expected_, seen_;
};

}  // namespace check
