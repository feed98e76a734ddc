// Verifies and times the exchange with one peer at a time.
#pragma once

#include <gpuwire.hpp>
#include <vector>

#include "links.hpp"
#include "memory.hpp"

namespace check {

class Probe {
 public:
  Probe(Memory& memory, std::size_t bytes);

  /// The link from `peer`, which makes the same call.
  Link measure(gpuwire::Communicator& comm, int peer);

 private:
  std::uint64_t count_wrong_bytes(gpuwire::Group& group, int rank, int peer, int salt);
  double median_seconds(gpuwire::Group& group, int repeats);

  Memory& memory_;
  std::byte* send_;
  std::byte* recv_;
  std::vector<std::byte> expected_, seen_;
};

}  // namespace check
