// gpuwire-check's choice of pairs, and its reading of their measurements.
#include "links.hpp"

#include <set>

#include "../cxx/harness.hpp"

namespace {

using check::Link;
using harness::contains;

std::multiset<int> peers_of(int rank, int size, bool all_pairs) {
  std::multiset<int> peers;
  for (const int mask : check::round_masks(size, all_pairs)) {
    if ((rank ^ mask) < size) peers.insert(rank ^ mask);
  }
  return peers;
}

void pairs_cover_the_job() {
  EXPECT(peers_of(0, 1, true) == std::multiset<int>{0});
  for (int size = 2; size <= 70; ++size) {
    for (int rank = 0; rank < size; ++rank) {
      std::multiset<int> others;
      for (int other = 0; other < size; ++other) others.insert(other);
      others.erase(rank);
      EXPECT(peers_of(rank, size, true) == others);
      // Each rank meets a lower one, so that all are connected to rank 0.
      EXPECT(rank == 0 || *peers_of(rank, size, false).begin() < rank);
    }
  }
  EXPECT(check::round_masks(100000, false).size() == 17);
}

void patterns_differ() {
  std::set<std::vector<std::byte>> patterns;
  for (int bits = 0; bits < 8; ++bits) {
    std::vector<std::byte> bytes(21);
    check::fill_pattern(bytes, bits & 1, bits >> 1 & 1, bits >> 2);
    patterns.emplace(&bytes[0], &bytes[5]);
    patterns.emplace(bytes.begin() + 16, bytes.end());
  }
  EXPECT(patterns.size() == 16);
}

/// Two hosts of four ranks, whose network is ten times slower than their own links.
std::vector<Link> healthy_cluster() {
  std::vector<Link> links;
  for (int from = 0; from < 8; ++from) {
    for (const int to : peers_of(from, 8, true)) {
      const bool same_host = from / 4 == to / 4;
      links.push_back({from, to, same_host, same_host ? 5e-6 : 50e-6, same_host ? 200e9 : 20e9});
    }
  }
  return links;
}

void slow_links_are_judged_among_their_kind() {
  std::vector<Link> links = healthy_cluster();
  check::mark_slow(links);
  EXPECT(!contains(check::link_table(links, true), "SLOW") && !check::common_suspect(links));
  EXPECT(contains(check::link_table(links, true), "7 -> 6") && !contains(check::link_table(links, false), "->"));

  for (Link& link : links) {
    if (link.to == 5 && !link.same_host) link.bytes_per_s = 9e9;
    if (link.from == 5 && link.to == 4) link.latency_s = 16e-6;
    if (link.from == 0 && link.to == 1) link.bytes_per_s = 101e9;
  }
  check::mark_slow(links);
  for (const Link& link : links) {
    EXPECT(link.slow == ((link.to == 5 && link.from < 4) || (link.from == 5 && link.to == 4)));
  }
  EXPECT(check::common_suspect(links) == 5);
  EXPECT(contains(check::link_table(links, false), "9.00 GB/s  SLOW"));
}

void one_bad_link_has_two_suspects() {
  std::vector<Link> links = healthy_cluster();
  links[0].wrong_bytes = 3;
  EXPECT(!check::common_suspect(links) && contains(check::link_table(links, false), "WRONG: 3 bytes"));
}

}  // namespace

int main() {
  pairs_cover_the_job();
  patterns_differ();
  slow_links_are_judged_among_their_kind();
  one_bad_link_has_two_suspects();
}
