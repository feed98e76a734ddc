// Which pairs of ranks are measured, and what the measurements mean. Nothing here communicates.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace check {

/// The message whose time is the latency.
inline constexpr std::size_t latency_bytes = 8;

/// The sizes of message that take one route to a peer.
struct Route {
  std::array<char, 16> text{};  ///< Not a pointer, since it is sent between ranks.
  std::size_t smallest = 1;
  std::size_t largest = SIZE_MAX;

  std::string_view name() const { return text.data(); }
  bool takes(std::size_t bytes) const { return smallest <= bytes && bytes <= largest; }
};

/// One direction of a pair by one route, as its receiver saw it. A figure of zero has not been measured.
struct Link {
  int from = -1;
  int to = -1;
  bool same_host = true;
  double latency_s = 0;
  double bytes_per_s = 0;
  Route route{};
  std::size_t bytes = 0;  ///< Of the message that gives the bandwidth.
  std::uint64_t wrong_bytes = 0;
  bool direct_is_off = false;  ///< At either end, by the user's setting.
  bool slow = false;

  bool is_wrong() const { return wrong_bytes > 0; }
  /// Whether small messages take NCCL where `direct` could have been expected.
  bool lacks_direct() const { return same_host && route.name() == "nccl" && route.takes(latency_bytes); }
  /// Such as "0 -> 1".
  std::string ends() const { return std::to_string(from) + " -> " + std::to_string(to); }
};

/// In each round, a rank meets rank ^ mask, if there is one. Without `all_pairs`, the masks are the powers of two,
/// which reach every rank, within hosts and between them.
std::vector<int> round_masks(int size, bool all_pairs);

/// The routes of messages up to `limit` bytes, from the smallest. `route_of` names the route of a size.
std::vector<Route> find_routes(const std::function<std::string_view(std::size_t)>& route_of, std::size_t limit);

/// Bytes that differ for each pair, direction, position and `salt`.
void fill_pattern(std::vector<std::byte>& bytes, int from, int to, int salt);

/// The middle value; of two, the higher.
double median(std::vector<double> values);

/// By sender, receiver and size.
void sort_links(std::vector<Link>& links);

/// The number of directions of pairs among the links, whatever their routes; of the `chosen` ones, if that is given.
std::size_t count_directions(const std::vector<Link>& links, const std::function<bool(const Link&)>& chosen = {});

/// The median latency and bandwidth of each kind of link. Links are of one kind if they agree in their route, in the
/// size that is timed, and in being within a host or between hosts.
std::vector<Link> typical_links(const std::vector<Link>& links);

/// Marks links with under half the bandwidth, or over three times the latency, of the median of their kind.
void mark_slow(std::vector<Link>& links);

/// The rank that is an end of every wrong link (with none: of every slow one), if exactly one is.
std::optional<int> common_suspect(const std::vector<Link>& links);

}  // namespace check
