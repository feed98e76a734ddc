// Which send meets which receive.
#include "../harness/exchange.hpp"
#include "../parts.hpp"

namespace suite {
namespace {

void ring_of_each_size(Rank &rank, bool committed) {
  for (const size_t bytes : {size_t{1}, size_t{16}, 4 * KiB - 1, 64 * KiB, MiB + 1, 2 * MiB, 9 * MiB + 5}) {
    const During during("a ring of ", bytes, " bytes");
    const Transfer ring(rank, rank.comm(), bytes);
    ring.group.commit_if(committed);
    for (int round = 0; round < 2; ++round) ring.run(round);
    ring.out.expect(ring.key_out(1));
  }
}

// The sizes are equal, so only the bytes can show a swap.
void tags_in_any_order(Rank &rank, bool committed) {
  std::vector<int32_t> tags = {INT32_MIN, -1, 0, 1, 2, 255, 256, 65536, INT32_MAX};
  Random random(hash(rank.seed, rank.index));
  Exchange exchange(rank, rank.comm());
  random.shuffle(tags);
  for (const int32_t tag : tags) exchange.send(rank.right, tag, {1000});
  random.shuffle(tags);
  for (const int32_t tag : tags) exchange.receive(rank.left, tag, {1000});
  exchange.run(committed);
}

// Enough of them that an unstable sort would show, and of sizes that take different paths.
void equal_tags_in_order(Rank &rank, bool committed) {
  Exchange exchange(rank, rank.comm());
  const auto bytes_of = [](int message) { return message % 25 == 7 ? 2 * MiB : 64; };
  for (int message = 0; message < 50; ++message) {
    exchange.send(rank.right, 5, {bytes_of(message)});
    exchange.send(rank.right, 3, {64});
    exchange.receive(rank.left, 3, {64});
  }
  for (int message = 0; message < 50; ++message) exchange.receive(rank.left, 5, {bytes_of(message)});
  exchange.run(committed);
}

// Both neighbours are the same rank, and matching in the order added would swap the two halos.
void periodic_axis_of_two(Rank &rank, bool committed) {
  constexpr int32_t leftwards = 0, rightwards = 1;
  for (const size_t bytes : {4 * KiB, 2 * MiB}) {
    Exchange exchange(rank, rank.comm());
    exchange.send(rank.partner(), leftwards, {bytes});
    exchange.receive(rank.partner(), rightwards, {bytes});
    exchange.send(rank.partner(), rightwards, {bytes});
    exchange.receive(rank.partner(), leftwards, {bytes});
    exchange.run(committed);
  }
}

void layouts_differ(Rank &rank, bool committed) {
  for (const int64_t rows : {5, 2100}) {
    const Layout contiguous{static_cast<size_t>(rows) * 1024};
    const Layout by_columns{8, {rows, 128}, {1040, 8}};
    const Layout backwards{16, {64, rows}, {-16, -2048}};
    Exchange exchange(rank, rank.comm());
    exchange.send(rank.right, 0, by_columns);
    exchange.receive(rank.left, 0, contiguous);
    exchange.send(rank.right, 1, contiguous);
    exchange.receive(rank.left, 1, backwards);
    exchange.send(rank.right, 2, backwards);
    exchange.receive(rank.left, 2, by_columns);
    exchange.run(committed, 1);
  }
}

// Each group forwards what the one before it received, and nothing but the posting order says so.
void groups_run_in_posting_order(Rank &rank, bool committed) {
  constexpr int hops = 4;
  const OwnStream other(rank.device);
  std::deque<Buffer> stations;
  std::deque<Group> groups;
  for (int hop = 0; hop <= hops; ++hop) stations.emplace_back(rank.device, 300 * KiB);
  for (int hop = 0; hop < hops; ++hop) {
    const Group &group = groups.emplace_back(rank.comm());
    group.send(stations[hop], rank.right);
    group.receive(stations[hop + 1], rank.left);
    group.commit_if(committed);
  }
  rank.device.spin(0.03, rank.stream);
  stations[0].fill(hash(rank.seed, rank.index), rank.stream);
  for (int hop = 0; hop < hops; ++hop) EXPECT_OK(gpuwire_post(groups[hop], hop % 2 ? other : rank.stream));
  for (int hop = hops - 1; hop >= 0; --hop) {
    EXPECT_OK(gpuwire_wait(groups[hop]));
    stations[hop + 1].expect(hash(rank.seed, (rank.index + hops * rank.size - hop - 1) % rank.size));
  }
}

// Groups that do not name a peer take no sequence number with it.
void order_is_per_pair(Rank &rank, bool committed) {
  for (int sender = 1; sender < rank.size; ++sender) {
    if (rank.index != 0 && rank.index != sender) continue;
    for (int repeat = 0; repeat < sender; ++repeat) {
      const Transfer inwards = one_way(rank, rank.comm(), sender, 0, 100);
      inwards.group.commit_if(committed);
      EXPECT_OK(inwards.attempt(repeat));
    }
  }
  const Transfer ring(rank, rank.comm(), 100);
  ring.group.commit_if(committed);
  ring.run(rank.size);
}

// One group of rank 0 meets two of rank 1.
void order_is_per_direction(Rank &rank) {
  gpuwire_comm *comm = rank.comm();
  for (const int first_sender : {0, 1}) {
    if (rank.index == 0) Transfer(rank, comm, {1, 500}, {1, 500}).run(first_sender);
    if (rank.index != 1) continue;
    one_way(rank, comm, first_sender, 1 - first_sender, 500).run(first_sender);
    one_way(rank, comm, 1 - first_sender, first_sender, 500).run(first_sender);
  }
}

void walls_are_skipped(Rank &rank, bool committed) {
  const int below = rank.index > 0 ? rank.index - 1 : GPUWIRE_NO_PEER;
  const int above = rank.index + 1 < rank.size ? rank.index + 1 : GPUWIRE_NO_PEER;
  Exchange exchange(rank, rank.comm());
  EXPECT_OK(gpuwire_group_send(exchange.group(), nullptr, 64, GPUWIRE_NO_PEER, 9));
  EXPECT_OK(gpuwire_group_recv(exchange.group(), nullptr, 64, GPUWIRE_NO_PEER, 9));
  for (const int neighbour : {below, above}) {
    exchange.send(neighbour, 0, {8, {30}, {24}});
    exchange.receive(neighbour, 0, {8, {30}, {16}});
    exchange.send(neighbour, 1, {333});
    exchange.receive(neighbour, 1, {333});
  }
  exchange.run(committed);
}

void zero_bytes(Rank &rank, bool committed) {
  const Group nothing(rank.comm());
  EXPECT_OK(gpuwire_group_send(nothing, nullptr, 0, rank.right, 0));
  EXPECT_OK(gpuwire_group_recv(nothing, nullptr, 0, rank.left, 0));
  nothing.commit_if(committed);
  EXPECT_OK(nothing.post_and_wait(rank.stream));

  Exchange mixed(rank, rank.comm());
  for (const Layout &layout : {Layout{0}, Layout{10}, Layout{8, {3, 0}, {8, 100}}, Layout{20}}) {
    mixed.send(rank.right, 0, layout);
    mixed.receive(rank.left, 0, {layout.bytes()});
  }
  mixed.run(committed);
}

void empty_groups(Rank &rank, bool committed) {
  const Group empty(rank.comm());
  int32_t done = 0;
  EXPECT_OK(gpuwire_wait(empty));
  EXPECT_OK(gpuwire_test(empty, &done));
  EXPECT_EQUAL(done, 1);
  empty.commit_if(committed);
  for (int repeat = 0; repeat < rank.index; ++repeat) EXPECT_OK(empty.post_and_wait(rank.stream));
  Transfer(rank, rank.comm(), 100).run();
}

void own_peer(Rank &rank, bool committed) {
  for (const bool with_neighbours : {false, true}) {
    Exchange exchange(rank, rank.comm());
    exchange.send(rank.index, 2, {3 * MiB});
    exchange.send(rank.index, 1, {4, {7, 9}, {-4, 40}});
    exchange.send(rank.index, 1, {0});
    exchange.receive(rank.index, 1, {12, {21}, {20}});
    exchange.receive(rank.index, 1, {0});
    exchange.receive(rank.index, 2, {3 * MiB});
    if (with_neighbours) {
      exchange.send(rank.right, 1, {252});
      exchange.receive(rank.left, 1, {252});
    }
    exchange.run(committed, 1);
  }
}

void double_buffering(Rank &rank) {
  for (const size_t bytes : {KiB, 2 * MiB}) {
    const Transfer even(rank, rank.comm(), bytes), odd(rank, rank.comm(), bytes), loose(rank, rank.comm(), bytes);
    EXPECT_OK(gpuwire_group_commit(even.group));
    EXPECT_OK(gpuwire_group_commit(odd.group));
    for (int round = 0; round < 9; round += 3) {
      EXPECT_OK(odd.post(round));
      EXPECT_OK(loose.post(round + 1));
      EXPECT_OK(even.post(round + 2));
      EXPECT_OK(even.finish(round + 2));
      EXPECT_OK(odd.finish(round));
      EXPECT_OK(loose.finish(round + 1));
    }
  }
}

void commit_again(Rank &rank) {
  const Transfer ring(rank, rank.comm(), 700);
  const Buffer other(rank.device, 700);
  EXPECT_OK(gpuwire_group_commit(ring.group));
  if (rank.index == 0) EXPECT_OK(gpuwire_group_commit(ring.group));
  ring.run(0);
  for (const bool committed : {true, false}) {
    EXPECT_OK(gpuwire_group_clear(ring.group));
    ring.group.send(ring.out, rank.left);
    ring.group.receive(other, rank.right);
    ring.group.commit_if(committed);
    ring.out.fill(hash(rank.seed, rank.index, committed), rank.stream);
    EXPECT_OK(ring.group.post_and_wait(rank.stream));
    other.expect(hash(rank.seed, rank.right, committed));
    ring.expect_arrived(0);
  }
}

void commit_moves_nothing(Rank &rank) {
  for (const size_t bytes : {KiB, 2 * MiB}) {
    const Transfer ring(rank, rank.comm(), bytes);
    ring.out.fill_now(ring.key_out(0));
    EXPECT_OK(gpuwire_group_commit(ring.group));
    EXPECT_OK(gpuwire_drain(rank.comm(), rank.patience()));
    rank.barrier();
    ring.in.expect(Buffer::untouched);
  }
}

void warm_up_is_optional(Rank &rank) {
  const Comm comm = rank.create();
  const Transfer ring(rank, comm, 5000);
  if (rank.index == 0) sleep_for(0.05);
  ring.run(0);

  const int32_t peers[] = {rank.right, GPUWIRE_NO_PEER, rank.left, rank.right, rank.index};
  if (rank.index == 0) EXPECT_OK(gpuwire_warm_up(comm, nullptr, 0));
  EXPECT_OK(gpuwire_warm_up(comm, peers, std::size(peers)));
  Transfer(rank, comm, {rank.left, 5000}, {rank.right, 5000}).run(1);
  EXPECT_OK(gpuwire_barrier(comm));
}

} // namespace

void plan_matching(Plan &plan) {
  plan.add_both("matching/ring", ring_of_each_size);
  plan.add_both("matching/tags", tags_in_any_order);
  plan.add_both("matching/equal-tags", equal_tags_in_order);
  plan.add_both("matching/periodic-axis-of-two", periodic_axis_of_two);
  plan.add_both("matching/layouts-differ", layouts_differ);
  plan.add_both("matching/posting-order", groups_run_in_posting_order);
  plan.add_both("matching/order-per-pair", order_is_per_pair);
  plan.add("matching/order-per-direction", order_is_per_direction);
  plan.add_both("matching/no-peer", walls_are_skipped);
  plan.add_both("matching/zero-bytes", zero_bytes);
  plan.add_both("matching/empty-group", empty_groups);
  plan.add_both("matching/own-peer", own_peer);
  plan.add("matching/double-buffering", double_buffering);
  plan.add("matching/commit-again", commit_again);
  plan.add("matching/commit-moves-nothing", commit_moves_nothing);
  plan.add("matching/warm-up", warm_up_is_optional);
}

} // namespace suite
