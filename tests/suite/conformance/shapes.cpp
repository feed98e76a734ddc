// Exchanges that are random, many, interleaved or huge.
#include "../harness/exchange.hpp"
#include "../harness/pattern.hpp"
#include "../harness/process.hpp"
#include "../parts.hpp"

#include <array>

namespace suite {
namespace {

struct Wish {
  bool is_send;
  int peer;
  int32_t tag;
  Layout layout;
};

/// Two layouts of the same size.
std::pair<Layout, Layout> random_ends(Random &random) {
  if (random.one_in(12)) return {{0}, {0}};
  if (random.one_in(2)) {
    const size_t bytes = random.one_in(30) ? 2 * MiB + random.below(3 * MiB) : random.size_up_to_bits(18);
    return {{bytes}, {bytes}};
  }
  const size_t element_bytes = random.one_in(2) ? size_t{1} << random.between(0, 5) : random.between(1, 40);
  const int dims = random.between(1, GPUWIRE_MAX_DIMS);
  std::vector<int64_t> extents = random_extents(random, dims, static_cast<int64_t>(random.size_up_to_bits(13)));
  const auto one_end = [&] {
    random.shuffle(extents);
    const Layout strided = random_strides(random, element_bytes, extents);
    return random.one_in(4) ? Layout{strided.bytes()} : strided;
  };
  return {one_end(), one_end()};
}

/// Every rank draws the whole job's messages, and keeps its own.
void draw_messages(Rank &rank, Random &random, Exchange &exchange) {
  std::map<int32_t, std::vector<Wish>> by_tag;
  for (size_t left = random.size_up_to_bits(4) * rank.size; left > 0; --left) {
    const int sender = random.between(0, rank.size - 1), receiver = random.between(0, rank.size - 1);
    const int32_t tag = random.between(-2, 5);
    const auto [from, to] = random_ends(random);
    if (sender == rank.index) by_tag[tag].push_back({true, receiver, tag, from});
    if (receiver == rank.index) by_tag[tag].push_back({false, sender, tag, to});
  }
  // Each rank takes the tags in an order of its own.
  std::vector<int32_t> turns;
  for (const auto &[tag, wishes] : by_tag) turns.insert(turns.end(), wishes.size(), tag);
  Random(hash(random.next(), rank.index)).shuffle(turns);
  std::map<int32_t, size_t> taken;
  for (const int32_t tag : turns) {
    const Wish &wish = by_tag[tag][taken[tag]++];
    if (wish.is_send) exchange.send(wish.peer, tag, wish.layout);
    else exchange.receive(wish.peer, tag, wish.layout);
  }
}

void random_exchanges(Rank &rank) {
  Random random(rank.seed);
  for (int batch = 0; batch < rank.options.rounds(150, 40, 8); ++batch) {
    const During during("batch ", batch);
    std::deque<Exchange> exchanges;
    for (int count = random.between(1, 3); count > 0; --count) {
      Exchange &exchange = exchanges.emplace_back(rank, rank.comm());
      draw_messages(rank, random, exchange);
      exchange.build(random.one_in(2));
    }
    for (int round = 0; round < 2; ++round) {
      for (Exchange &exchange : exchanges) exchange.prepare(round);
      for (Exchange &exchange : exchanges) EXPECT_OK(gpuwire_post(exchange.group(), rank.stream));
      for (Exchange &exchange : exchanges) {
        EXPECT_OK(gpuwire_wait(exchange.group()));
        exchange.expect_done(round);
      }
    }
  }
}

void thousands_of_messages(Rank &rank, bool committed) {
  const auto add_all = [&](int sender, const std::function<void(int32_t, Layout)> &add) {
    Random random(hash(rank.seed, sender));
    for (int message = 0; message < 4000 + 500 * (sender % 3); ++message) {
      const size_t bytes = random.one_in(400) ? MiB / 4 + random.below(MiB) : random.size_up_to_bits(13) - 1;
      add(random.between(0, 2000), {bytes});
    }
  };
  Exchange exchange(rank, rank.comm());
  add_all(rank.index, [&](int32_t tag, Layout layout) { exchange.send(rank.right, tag, layout); });
  add_all(rank.left, [&](int32_t tag, Layout layout) { exchange.receive(rank.left, tag, layout); });
  exchange.run(committed);
}

// An uncommitted group that has been posted 16 times gets its table of copies in device memory, and perhaps a graph.
void repeated_without_commit(Rank &rank, bool is_rebuilt) {
  for (const size_t bytes : {KiB, 20 * KiB}) {
    const During during("messages of about ", bytes, " bytes");
    Exchange exchange(rank, rank.comm());
    for (int32_t tag = 0; tag < 20; ++tag) {
      exchange.send(rank.right, tag, {bytes + 8 * tag});
      exchange.receive(rank.left, tag, {bytes + 8 * tag});
    }
    exchange.build(false);
    for (int round = 0; round < 10; ++round) {
      exchange.prepare(round);
      // Those round the 16th are checked one by one.
      for (int queued = 0; queued < (round < 5 || round > 7 ? 3 : 1); ++queued) {
        if (is_rebuilt) exchange.rebuild();
        EXPECT_OK(gpuwire_post(exchange.group(), rank.stream));
      }
      EXPECT_OK(gpuwire_wait(exchange.group()));
      exchange.expect_done(round);
    }
  }
}

void all_to_all(Rank &rank, bool committed) {
  const auto bytes = [&](int sender, int receiver) { return 1 + hash(rank.seed, sender, receiver) % (3 * MiB); };
  Exchange exchange(rank, rank.comm());
  for (int peer = 0; peer < rank.size; ++peer) {
    exchange.send(peer, 0, {bytes(rank.index, peer)});
    exchange.receive(peer, 0, {bytes(peer, rank.index)});
  }
  exchange.run(committed);
}

// All 26 faces, edges and corners of one array: sends overlap each other, and receives interleave with everything.
void halo_of_one_array(Rank &rank, bool committed) {
  constexpr int64_t inner = 9, side = inner + 2;
  constexpr int64_t strides[] = {8, 8 * side, 8 * side * side};
  std::vector<uint64_t> cells(side * side * side);
  const Buffer array(rank.device, 8 * cells.size());
  const auto owner = [&](int64_t step) { return step < 0 ? rank.left : step > 0 ? rank.right : rank.index; };

  const Group group(rank.comm());
  for (int32_t way = 0; way < 27; ++way) {
    if (way == 13) continue;
    const int64_t steps[] = {way % 3 - 1, way / 3 % 3 - 1, way / 9 - 1};
    int64_t extents[3], from = 0, to = 0;
    for (int dim = 0; dim < 3; ++dim) {
      extents[dim] = steps[dim] == 0 ? inner : 1;
      from += strides[dim] * (steps[dim] > 0 ? inner : 1);
      to += strides[dim] * (steps[dim] > 0 ? 0 : steps[dim] < 0 ? inner + 1 : 1);
    }
    EXPECT_OK(gpuwire_group_send_strided(group, array.data() + from, 8, 3, extents, strides, owner(steps[0]), way));
    EXPECT_OK(gpuwire_group_recv_strided(group, array.data() + to, 8, 3, extents, strides, owner(-steps[0]), way));
  }
  group.commit_if(committed);

  const auto is_ghost = [&](int64_t at) { return at == 0 || at == side - 1; };
  const auto wrapped = [&](int64_t at) { return (at + inner - 1) % inner; };
  std::vector<uint64_t> expected(cells.size());
  for (int64_t cell = 0; cell < side * side * side; ++cell) {
    const int64_t x = cell % side, y = cell / side % side, z = cell / side / side;
    expected[cell] = hash(owner(x == 0 ? -1 : x > inner), wrapped(x), wrapped(y), wrapped(z));
    cells[cell] = is_ghost(x) || is_ghost(y) || is_ghost(z) ? 0 : expected[cell];
  }
  rank.device.copy_now(array.data(), cells.data(), array.size());
  EXPECT_OK(group.post_and_wait(rank.stream));
  rank.device.copy_now(cells.data(), array.data(), array.size());
  const auto wrong = std::mismatch(cells.begin(), cells.end(), expected.begin()).first;
  EXPECT(wrong == cells.end(), "cell ", wrong - cells.begin(), " is wrong");
  array.expect_guards();
}

// More than any staging buffer holds, in elements that straddle its ends.
// On a GPU these are copied in tiles of 32 KiB, by one kernel if a message is alone and by another if not.
void large_and_ragged(Rank &rank, bool committed) {
  const std::vector<std::vector<size_t>> groups{
      {4 * MiB + 7}, {4 * MiB + 5 * KiB + 16}, {4 * MiB + 31 * KiB, 9, 4 * MiB}};
  for (const std::vector<size_t> &sizes : groups) {
    for (const int step : {0, 1}) {
      Exchange exchange(rank, rank.comm());
      for (const size_t bytes : sizes) {
        exchange.send(step ? rank.right : rank.index, 0, {bytes});
        exchange.receive(step ? rank.left : rank.index, 0, {bytes});
      }
      exchange.run(committed, 1);
    }
  }
}

void large_strided(Rank &rank, bool committed) {
  const int64_t rows = static_cast<int64_t>(rank.device.scaled(10007));
  Exchange exchange(rank, rank.comm());
  exchange.send(rank.right, 0, {1003, {4, rows}, {-1004, 4100}});
  exchange.receive(rank.left, 0, {2006, {rows, 2}, {4020, 2009}});
  exchange.run(committed, 1);
}

void send_with_huge_stride(Rank &rank, const Transfer &huge) {
  constexpr int64_t extent = 2, stride = 4 * GiB + 8;
  const Buffer ends(rank.device, 16);
  const Group group(rank.comm());
  if (rank.index == 0) EXPECT_OK(gpuwire_group_send_strided(group, huge.out.data(), 8, 1, &extent, &stride, 1, 0));
  if (rank.index == 1) group.receive(ends, 0);
  EXPECT_OK(group.post_and_wait(rank.stream));
  if (rank.index != 1) return;
  std::array<uint64_t, 2> words{};
  rank.device.copy_now(words.data(), ends.data(), ends.size());
  EXPECT_EQUAL(words[0], pattern_word(huge.key_in(0), 0));
  EXPECT_EQUAL(words[1], pattern_word(huge.key_in(0), stride / 8));
}

void over_4_gib(Rank &rank) {
  if (rank.device.is_stand_in()) throw Skip{"not on a stand-in"};
  const bool roomy = (rank.device.gpu ? rank.device.free_bytes() : available_host_bytes()) > 10 * GiB;
  if (!rank.same_everywhere(roomy) || !roomy) throw Skip{"needs 10 GiB of free memory"};
  const Transfer huge = one_way(rank, rank.comm(), 0, 1, 4 * GiB + 4099);
  huge.out.fill_now(huge.key_out(0));
  rank.barrier();
  EXPECT_OK(gpuwire_set_timeout(rank.comm(), 8 * rank.patience()));
  EXPECT_OK(huge.group.post_and_wait(rank.stream));
  huge.expect_arrived(0);
  send_with_huge_stride(rank, huge);
  if (!rank.options.quick) {
    EXPECT_OK(gpuwire_group_commit(huge.group));
    huge.run(1);
  }
  EXPECT_OK(gpuwire_set_timeout(rank.comm(), rank.creation().config.timeout_s));
}

} // namespace

void plan_shapes(Plan &plan) {
  plan.add("shapes/random", random_exchanges).lasting(120);
  plan.add_both("shapes/thousands-of-messages", thousands_of_messages);
  plan.add("shapes/repeated/kept", [](Rank &rank) { repeated_without_commit(rank, false); });
  plan.add("shapes/repeated/rebuilt", [](Rank &rank) { repeated_without_commit(rank, true); });
  plan.add_both("shapes/all-to-all", all_to_all);
  plan.add_both("shapes/halo-of-one-array", halo_of_one_array);
  plan.add_both("shapes/large-strided", large_strided);
  plan.add_both("shapes/large-and-ragged", large_and_ragged);
  plan.add("shapes/over-4-gib", over_4_gib).lasting(180);
}

} // namespace suite
