// Which pairs of ranks are measured, and what the measurements mean. Nothing here communicates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace check {

/// One direction of a pair, as its receiver saw it.
struct Link {
  int from = -1;
  int to = -1;
  bool same_host = true;
  double latency_s = 0;
  double bytes_per_s = 0;
  std::uint64_t wrong_bytes = 0;
  bool slow = false;
};

/// In each round, a rank meets rank ^ mask, if there is one. Without `all_pairs`, the masks are the powers of two,
/// which reach every rank, within hosts and between them.
std::vector<int> round_masks(int size, bool all_pairs);

/// Bytes that differ for each pair, direction, position and `salt`.
void fill_pattern(std::vector<std::byte>& bytes, int from, int to, int salt);

/// The middle value; of two, the higher.
double median(std::vector<double> values);

/// Marks links with under half the bandwidth, or over three times the latency, of the median of their kind:
/// within a host, or between hosts.
void mark_slow(std::vector<Link>& links);

/// A table of the links (if not `every_link`, of the slow and wrong ones only), and the medians of each kind.
std::string link_table(const std::vector<Link>& links, bool every_link);

/// The rank that is an end of every wrong link (with none: of every slow one), if exactly one is.
std::optional<int> common_suspect(const std::vector<Link>& links);

}  // namespace check
