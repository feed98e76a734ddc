#include "links.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <tuple>

namespace check {
namespace {

/// Between hosts or not, the route, and the size that is timed.
using Kind = std::tuple<bool, std::string, std::size_t>;

Kind kind_of(const Link& link) { return {!link.same_host, std::string(link.route.name()), link.bytes}; }

double median_of_measured(const std::vector<Link>& links, double Link::*figure) {
  std::vector<double> values;
  for (const Link& link : links) {
    if (link.*figure > 0) values.push_back(link.*figure);
  }
  return values.empty() ? 0 : median(values);
}

}  // namespace

std::vector<int> round_masks(int size, bool all_pairs) {
  if (size == 1) return {0};
  std::vector<int> masks;
  for (std::int64_t bit = 1; bit < size; bit *= 2) {
    const std::int64_t end = all_pairs ? 2 * bit : bit + 1;
    for (std::int64_t mask = bit; mask < end; ++mask) masks.push_back(static_cast<int>(mask));
  }
  return masks;
}

std::vector<Route> find_routes(const std::function<std::string_view(std::size_t)>& route_of, std::size_t limit) {
  std::vector<Route> routes;
  for (std::size_t smallest = 1; smallest <= limit;) {
    const std::string_view name = route_of(smallest);
    std::size_t largest = smallest, beyond = limit + 1;
    while (beyond - largest > 1) {
      const std::size_t middle = largest + (beyond - largest) / 2;
      (route_of(middle) == name ? largest : beyond) = middle;
    }
    Route& route = routes.emplace_back(Route{{}, smallest, largest == limit ? SIZE_MAX : largest});
    name.copy(route.text.data(), route.text.size() - 1);
    smallest = beyond;
  }
  return routes;
}

void fill_pattern(std::vector<std::byte>& bytes, int from, int to, int salt) {
  constexpr std::uint64_t odd = 0x9E3779B97F4A7C15;
  std::uint64_t key = 1;
  for (const int part : {from, to, salt}) key = (key + static_cast<std::uint64_t>(part)) * odd;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof key) {
    std::uint64_t word = (key + at) * odd;
    word ^= word >> 32;
    std::memcpy(&bytes[at], &word, std::min(sizeof word, bytes.size() - at));
  }
}

double median(std::vector<double> values) {
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

void sort_links(std::vector<Link>& links) {
  std::sort(links.begin(), links.end(), [](const Link& a, const Link& b) {
    return std::tie(a.from, a.to, a.route.smallest) < std::tie(b.from, b.to, b.route.smallest);
  });
}

std::size_t count_directions(const std::vector<Link>& links, const std::function<bool(const Link&)>& chosen) {
  std::set<std::pair<int, int>> directions;
  for (const Link& link : links) {
    if (!chosen || chosen(link)) directions.emplace(link.from, link.to);
  }
  return directions.size();
}

std::vector<Link> typical_links(const std::vector<Link>& links) {
  std::map<Kind, std::vector<Link>> kinds;
  for (const Link& link : links) kinds[kind_of(link)].push_back(link);
  std::vector<Link> typical;
  for (const auto& [kind, alike] : kinds) {
    typical.push_back({-1, -1, alike[0].same_host, median_of_measured(alike, &Link::latency_s),
                       median_of_measured(alike, &Link::bytes_per_s), alike[0].route, alike[0].bytes});
  }
  return typical;
}

void mark_slow(std::vector<Link>& links) {
  for (const Link& usual : typical_links(links)) {
    for (Link& link : links) {
      if (kind_of(link) != kind_of(usual)) continue;
      link.slow = link.bytes_per_s < usual.bytes_per_s / 2 || link.latency_s > usual.latency_s * 3;
    }
  }
}

std::optional<int> common_suspect(const std::vector<Link>& links) {
  const bool any_wrong = std::any_of(links.begin(), links.end(), std::mem_fn(&Link::is_wrong));
  const auto suspect = [&](const Link& link) { return any_wrong ? link.is_wrong() : link.slow; };
  const auto first = std::find_if(links.begin(), links.end(), suspect);
  if (first == links.end()) return std::nullopt;
  const auto ends_all = [&](int rank) {
    return std::all_of(links.begin(), links.end(),
                       [&](const Link& link) { return !suspect(link) || link.from == rank || link.to == rank; });
  };
  if (ends_all(first->from) == ends_all(first->to)) return std::nullopt;
  return ends_all(first->from) ? first->from : first->to;
}

}  // namespace check
