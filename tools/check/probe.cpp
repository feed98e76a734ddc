#include "probe.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

namespace check {
namespace {

/// Room for a message that is too large for `direct`, however small --bytes is.
constexpr std::size_t least_capacity = std::size_t{16} << 20;
/// More frames than `direct` has room for at once, so that a sender must wait for its receiver and reuse the room.
constexpr std::size_t frames_in_a_burst = 4;
/// Uncommitted, and as many again committed.
constexpr int bursts = 3;

}  // namespace

Probe::Probe(Memory& memory, std::size_t bytes)
    : memory_(memory),
      capacity_(std::max(bytes, least_capacity)),
      send_(memory.allocate(capacity_)),
      recv_(memory.allocate(capacity_)) {
  expected_.reserve(capacity_);
  seen_.reserve(capacity_);
}

void Probe::measure_bandwidth(gpuwire::Communicator& comm, Link& link) {
  link.bytes_per_s = static_cast<double>(link.bytes) / verify_and_time(comm, link, link.bytes, 7);
}

void Probe::measure_latency(gpuwire::Communicator& comm, Link& link) {
  link.latency_s = verify_and_time(comm, link, latency_bytes, 51);
}

double Probe::verify_and_time(gpuwire::Communicator& comm, Link& link, std::size_t bytes, int repeats) {
  if (const std::string taken(comm.route(link.from, bytes)); taken != link.route.name()) {
    throw std::runtime_error(std::to_string(bytes) + " bytes from rank " + std::to_string(link.from) + " would go by " +
                             taken + ", so " + std::string(link.route.name()) + " cannot be checked");
  }
  // Each frame of a burst has a group and a part of the buffers to itself.
  const std::size_t frames = std::min(frames_in_a_burst, capacity_ / bytes);
  std::vector<gpuwire::Group> groups;
  for (std::size_t at = 0; at < frames * bytes; at += bytes) {
    groups.emplace_back(comm).send(send_ + at, bytes, link.from, 0).recv(recv_ + at, bytes, link.from, 0);
  }
  expected_.resize(frames * bytes);
  seen_.resize(frames * bytes);

  for (int burst = 0; burst < bursts; ++burst) verify_burst(groups, link, burst);
  // A committed group takes another path through the transport.
  for (gpuwire::Group& group : groups) group.commit();
  for (int burst = 0; burst < bursts; ++burst) verify_burst(groups, link, bursts + burst);
  return median_seconds(groups[0], repeats);
}

void Probe::verify_burst(std::vector<gpuwire::Group>& groups, Link& link, int salt) {
  const std::size_t bytes = expected_.size();
  fill_pattern(seen_, link.to, link.from, salt);
  memory_.copy(send_, seen_.data(), bytes);
  // Every byte starts out wrong, so that one left unwritten shows.
  fill_pattern(expected_, link.from, link.to, salt);
  std::transform(expected_.begin(), expected_.end(), seen_.begin(), [](std::byte right) { return ~right; });
  memory_.copy(recv_, seen_.data(), bytes);

  for (gpuwire::Group& group : groups) group.post(memory_.stream());
  for (gpuwire::Group& group : groups) group.wait();

  memory_.copy(seen_.data(), recv_, bytes);
  if (std::memcmp(seen_.data(), expected_.data(), bytes) == 0) return;
  for (std::size_t at = 0; at < bytes; ++at) link.wrong_bytes += seen_[at] != expected_[at];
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
