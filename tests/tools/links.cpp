// gpuwire-check's choice of pairs, and its reading of their measurements.
#include "links.hpp"

#include <set>

#include "../cxx/harness.hpp"
#include "tables.hpp"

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
  EXPECT(!contains(check::link_table(links, 0, true), "SLOW") && !check::common_suspect(links));
  EXPECT(contains(check::link_table(links, 0, true), "7 -> 6") && !contains(check::link_table(links, 0, false), "->"));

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
  EXPECT(contains(check::link_table(links, 0, false), "9.00 GB/s  SLOW"));
}

void one_bad_link_has_two_suspects() {
  std::vector<Link> links = healthy_cluster();
  links[0].wrong_bytes = 3;
  EXPECT(!check::common_suspect(links) && contains(check::link_table(links, 0, false), "WRONG: 3 bytes"));
}

std::vector<check::Route> routes_with_direct_up_to(std::size_t largest) {
  return check::find_routes([&](std::size_t bytes) { return bytes <= largest ? "direct" : "nccl"; }, 1000);
}

void routes_change_at_the_exact_size() {
  for (const std::size_t largest : {1, 2, 333, 999}) {
    const std::vector<check::Route> routes = routes_with_direct_up_to(largest);
    EXPECT(routes.size() == 2 && routes[0].name() == "direct" && routes[1].name() == "nccl");
    EXPECT(routes[0].largest == largest && routes[1].smallest == largest + 1 && routes[1].takes(5000));
  }
  EXPECT(routes_with_direct_up_to(0).size() == 1 && routes_with_direct_up_to(1000).size() == 1);
}

/// One host of four ranks, where NCCL has ten times the latency and bandwidth of `direct`. Rank 3 has NCCL only.
std::vector<Link> host_with_two_routes() {
  std::vector<Link> links;
  for (int from = 0; from < 4; ++from) {
    for (const int to : peers_of(from, 4, true)) {
      for (const check::Route& route : routes_with_direct_up_to(from == 3 || to == 3 ? 0 : 100)) {
        const double scale = route.name() == "nccl" ? 10 : 1;
        links.push_back({from, to, true, scale * 2e-6, scale * 20e9, route, route.name() == "nccl" ? 500u : 100u});
      }
    }
  }
  return links;
}

void routes_are_judged_apart() {
  std::vector<Link> links = host_with_two_routes();
  check::mark_slow(links);
  EXPECT(check::count_directions(links) == 12 && check::count_directions(links, &Link::slow) == 0);
  EXPECT(check::count_directions(links, &Link::lacks_direct) == 6);
  EXPECT(contains(check::route_table(links), "direct up to 100 bytes, then nccl\n  0 -> 3 "));

  // This is still quicker than NCCL.
  links[0].latency_s = 7e-6;
  check::mark_slow(links);
  EXPECT(links[0].slow && check::count_directions(links, &Link::slow) == 1);
  EXPECT(contains(check::link_table(links, 500, false), "20.00 GB/s at 100 bytes  SLOW"));
}

}  // namespace

int main() {
  pairs_cover_the_job();
  patterns_differ();
  slow_links_are_judged_among_their_kind();
  one_bad_link_has_two_suspects();
  routes_change_at_the_exact_size();
  routes_are_judged_apart();
}
