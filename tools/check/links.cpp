#include "links.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace check {
namespace {

bool wrong(const Link& link) { return link.wrong_bytes > 0; }

/// The median latency and bandwidth of one kind of link, if there is any of that kind.
std::optional<Link> typical(const std::vector<Link>& links, bool same_host) {
  std::vector<double> latencies, bandwidths;
  for (const Link& link : links) {
    if (link.same_host != same_host) continue;
    latencies.push_back(link.latency_s);
    bandwidths.push_back(link.bytes_per_s);
  }
  if (latencies.empty()) return std::nullopt;
  return Link{-1, -1, same_host, median(latencies), median(bandwidths)};
}

std::string row(const std::string& name, const Link& link) {
  char line[128];
  std::snprintf(line, sizeof line, "  %-18s %-14s %10.1f us %9.2f GB/s", name.c_str(),
                link.same_host ? "within a host" : "between hosts", link.latency_s * 1e6, link.bytes_per_s * 1e-9);
  const std::string damage = wrong(link) ? "  WRONG: " + std::to_string(link.wrong_bytes) + " bytes" : "";
  return line + damage + (link.slow ? "  SLOW\n" : "\n");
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

void mark_slow(std::vector<Link>& links) {
  for (const bool same_host : {true, false}) {
    const std::optional<Link> usual = typical(links, same_host);
    for (Link& link : links) {
      if (link.same_host != same_host) continue;
      link.slow = link.bytes_per_s < usual->bytes_per_s / 2 || link.latency_s > usual->latency_s * 3;
    }
  }
}

std::string link_table(const std::vector<Link>& links, bool every_link) {
  std::string table;
  for (const Link& link : links) {
    if (!every_link && !link.slow && !wrong(link)) continue;
    table += row(std::to_string(link.from) + " -> " + std::to_string(link.to), link);
  }
  for (const bool same_host : {true, false}) {
    if (const std::optional<Link> usual = typical(links, same_host)) table += row("median", *usual);
  }
  return table;
}

std::optional<int> common_suspect(const std::vector<Link>& links) {
  const bool any_wrong = std::any_of(links.begin(), links.end(), wrong);
  const auto suspect = [&](const Link& link) { return any_wrong ? wrong(link) : link.slow; };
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
