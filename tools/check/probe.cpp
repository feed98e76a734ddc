#include "probe.hpp"

#include <algorithm>
#include <chrono>

namespace check {

Probe::Probe(Memory& memory, std::size_t bytes)
    : memory_(memory), send_(memory.allocate(bytes)), recv_(memory.allocate(bytes)), expected_(bytes), seen_(bytes) {}

Link Probe::measure(gpuwire::Communicator& comm, int peer) {
  const std::size_t bytes = expected_.size();
  Link link{peer, comm.rank()};

  gpuwire::Group large(comm);
  large.send(send_, bytes, peer, 0).recv(recv_, bytes, peer, 0);
  link.wrong_bytes = count_wrong_bytes(large, comm.rank(), peer, 0);
  // A committed group takes another path through the transport.
  large.commit();
  link.wrong_bytes += count_wrong_bytes(large, comm.rank(), peer, 1);
  link.bytes_per_s = static_cast<double>(bytes) / median_seconds(large, 7);

  const std::size_t few = std::min<std::size_t>(bytes, 8);
  gpuwire::Group small(comm);
  small.send(send_, few, peer, 1).recv(recv_, few, peer, 1).commit();
  link.latency_s = median_seconds(small, 51);
  return link;
}

std::uint64_t Probe::count_wrong_bytes(gpuwire::Group& group, int rank, int peer, int salt) {
  const std::size_t bytes = expected_.size();
  fill_pattern(seen_, rank, peer, salt);
  memory_.copy(send_, seen_.data(), bytes);
  // Every byte starts out wrong, so that one left unwritten shows.
  fill_pattern(expected_, peer, rank, salt);
  std::transform(expected_.begin(), expected_.end(), seen_.begin(), [](std::byte right) { return ~right; });
  memory_.copy(recv_, seen_.data(), bytes);

  group.post(memory_.stream()).wait();

  memory_.copy(seen_.data(), recv_, bytes);
  std::uint64_t wrong = 0;
  for (std::size_t at = 0; at < bytes; ++at) wrong += seen_[at] != expected_[at];
  return wrong;
}

double Probe::median_seconds(gpuwire::Group& group, int repeats) {
  std::vector<double> seconds;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const auto begin = std::chrono::steady_clock::now();
    group.post(memory_.stream()).wait();
    seconds.push_back(gpuwire::Seconds(std::chrono::steady_clock::now() - begin).count());
  }
  return median(seconds);
}

}  // namespace check
