// Groups with index lists, accumulation and counts.
#include "../harness/floating_point_mode.hpp"
#include "../harness/mixed_group.hpp"
#include "../harness/numbers.hpp"
#include "../parts.hpp"

namespace suite {
namespace {

/// The rounds differ in their counts, and in whether floats are zeros or not finite.
constexpr int kinds_of_round = 5;

void run_rounds(Rank &rank, Traffic traffic, bool committed, int rounds = kinds_of_round) {
  MixedGroup group(rank, rank.comm(), std::move(traffic), committed);
  for (int round = 0; round < rounds; ++round) group.run(round);
}

Traffic random_traffic(const Rank &rank, int number, int bits) {
  Random random(hash(rank.seed, number));
  Traffic traffic(random.next(), rank.size);
  for (int left = random.between(1, 3 * rank.size * rank.size + 5); left > 0; --left) traffic.add_random(bits);
  return traffic;
}

void random_groups(Rank &rank, bool committed, int groups) {
  for (int number = 0; number < groups; ++number) {
    const During during("group ", number);
    const Kind kind = all_kinds[number % std::size(all_kinds)];
    MixedGroup group(rank, rank.comm(), random_traffic(rank, number, number % 4 == 3 ? 13 : 7), committed, kind);
    for (int round = number; round < number + 2; ++round) group.run(round);
  }
}

// Each array has few elements, so each element gets many contributions, in messages whose tags are out of order.
Traffic accumulations(const Rank &rank, std::vector<int32_t> ops) {
  Traffic traffic(rank.seed, rank.size);
  for (const int32_t type : all_types) {
    for (const int32_t op : ops) {
      for (int pair = rank.size * rank.size - 1; pair >= 0; --pair) {
        const int from = pair / rank.size, to = pair % rank.size;
        for (const int32_t tag : {3, -2, 3}) traffic.add_accumulated({from, to, tag}, type, op, 9);
      }
    }
  }
  return traffic;
}

void each_accumulation(Rank &rank, bool committed) {
  for (const int32_t op : all_ops) run_rounds(rank, accumulations(rank, {op}), committed, 4);
  run_rounds(rank, accumulations(rank, {GPUWIRE_MAX, GPUWIRE_MIN, GPUWIRE_SUM}), committed, 2);
}

void accumulation_in_any_mode(Rank &rank) {
  MixedGroup group(rank, rank.comm(), accumulations(rank, {GPUWIRE_SUM}), false);
  const std::pair<Mode, int> modes_and_rounds[] = {{Mode::upward, 0}, {Mode::flush_to_zero, 1}, {Mode::traps, 3}};
  for (const auto &[mode, round] : modes_and_rounds) {
    if (!has_mode(mode)) continue;
    group.prepare(round);
    expect_ok_in_mode(mode, [&] { return group.post_and_wait(); });
    group.expect_result(round);
  }
}

void counts(Rank &rank, bool committed) {
  Traffic traffic(rank.seed, rank.size);
  const std::pair<size_t, size_t> shapes[] = {{8, 0}, {1, 1}, {7, 3}, {56, 1000}, {1, 70001}, {4099, 9}, {16, 2}};
  for (int from = 0; from < rank.size; ++from) {
    for (const auto &[element_bytes, capacity] : shapes) {
      for (const int to : {from, (from + 1) % rank.size}) traffic.add_counted({from, to}, element_bytes, capacity);
    }
    traffic.add_counted({from, GPUWIRE_NO_PEER}, 8, 5);
    traffic.add_counted({GPUWIRE_NO_PEER, from}, 8, 5);
  }
  run_rounds(rank, std::move(traffic), committed);
}

// A flow's only message takes ways of its own, and so does a group with no other rank in it.
void single_messages(Rank &rank, bool committed) {
  const int last = rank.size - 1;
  for (const Traffic::Path path : {Traffic::Path{0, last}, {last, last}, {GPUWIRE_NO_PEER, 0}}) {
    for (const size_t elements : {0, 40001}) {
      for (int kind = 0; kind < 3; ++kind) {
        const During during("kind ", kind, " with ", elements, " elements from rank ", path.sender);
        Traffic traffic(rank.seed, rank.size);
        if (kind == 0) traffic.add_counted(path, 3, elements);
        if (kind == 1) traffic.add_plain(path, 3, elements, Traffic::Form::indexed, Traffic::Form::indexed);
        if (kind == 2) traffic.add_accumulated(path, GPUWIRE_FLOAT32, GPUWIRE_SUM, elements);
        run_rounds(rank, std::move(traffic), committed, 2);
      }
    }
  }
}

// Each large message crosses slots, frames and staging rounds, and small ones follow it.
void large_messages(Rank &rank, bool committed, Traffic::Path path) {
  using Form = Traffic::Form;
  const bool quick = rank.options.quick;
  const size_t bytes = (quick ? 9 : 35) * MiB;
  for (int kind = 0; kind < 3; ++kind) {
    const During during("kind ", kind);
    Traffic traffic(hash(rank.seed, kind), rank.size, kind == 2 ? bytes / KiB : 40);
    if (kind == 0) traffic.add_counted(path, committed ? 56 : 57, bytes / 56);
    if (kind == 1) {
      traffic.add_plain(path, 1000, bytes / 1000, committed ? Form::contiguous : Form::indexed, Form::indexed);
      traffic.add_plain(path, 8, bytes / 32, Form::indexed, committed ? Form::indexed : Form::contiguous);
    }
    if (kind == 2) traffic.add_accumulated(path, GPUWIRE_FLOAT64, GPUWIRE_SUM, bytes / 32);
    traffic.add_counted(path, 5, 30);
    traffic.add_halo(path, 30);
    run_rounds(rank, std::move(traffic), committed, kind != 0 ? 1 : quick ? 2 : kinds_of_round);
  }
}

// A peer reads a large committed send straight from the array into which this rank accumulates.
void large_send_of_what_accumulates(Rank &rank) {
  const size_t length = 2 * MiB / 8 + 1;
  Traffic traffic(rank.seed, rank.size, length);
  traffic.add_whole_array({0, 1}, GPUWIRE_INT64);
  traffic.add_accumulated({0, 0}, GPUWIRE_INT64, GPUWIRE_SUM, 1000);
  MixedGroup group(rank, rank.comm(), std::move(traffic), true);
  // A single-copy transfer is not tried at first.
  for (int round = 0; round < 2; ++round) {
    group.prepare(round);
    rank.barrier();
    if (rank.index == 1) sleep_for(0.02);
    EXPECT_OK(group.post_and_wait());
    group.expect_result(round);
  }
}

void queued(Rank &rank, bool committed) {
  constexpr int posts = 3;
  std::deque<MixedGroup> groups;
  for (int number = 0; number < 3; ++number) {
    groups.emplace_back(rank, rank.comm(), random_traffic(rank, number, 6), committed).prepare(0);
  }
  for (int post = 0; post < posts; ++post) {
    for (MixedGroup &group : groups) EXPECT_OK(group.post());
  }
  EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
  for (const MixedGroup &group : groups) group.expect_image(group.memory, 0, posts);
}

// A post takes a snapshot, so its lists must outlive the clear.
void rebuilt_while_posted(Rank &rank) {
  MixedGroup group(rank, rank.comm(), ring_traffic(rank, 300), false);
  group.prepare(0);
  if (rank.index == 0) sleep_for(0.02);
  for (const bool committed : {false, true, false}) {
    EXPECT_OK(group.post());
    group.rebuild(committed);
  }
  EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
  group.expect_image(group.memory, 0, 3);
}

// The counts and the data appear, and the results are taken away, by work on the stream.
void counts_in_stream_order(Rank &rank, bool committed) {
  MixedGroup group(rank, rank.comm(), ring_traffic(rank, 300), committed);
  const size_t bytes = group.memory.size();
  // Enough for a group that is not committed to be replayed as a graph.
  constexpr int rounds = 20;
  std::deque<Buffer> images;
  for (int round = 0; round < rounds; ++round) {
    const Buffer &image = images.emplace_back(rank.device, bytes);
    rank.device.copy_now(image.data(), group.traffic.image(rank.index, round, 0).data(), bytes);
  }
  rank.device.spin(0.02, rank.stream);
  for (const Buffer &image : images) {
    rank.device.copy(group.memory.data(), image.data(), bytes, rank.stream);
    EXPECT_OK(group.post());
    rank.device.copy(image.data(), group.memory.data(), bytes, rank.stream);
  }
  EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
  for (int round = 0; round < rounds; ++round) group.expect_image(images[round], round, 1);
}

} // namespace

void plan_irregular(Plan &plan) {
  const Options &options = plan.options;
  const int groups = options.rounds(100, 50, 20);
  plan.add_both("irregular/random", [=](Rank &rank, bool committed) { random_groups(rank, committed, groups); });
  plan.add("irregular/random/on-1-ranks", [=](Rank &rank) { random_groups(rank, false, groups); }).with_ranks(1);
  plan.add_both("irregular/accumulation", each_accumulation);
  plan.add("irregular/accumulation/any-mode", accumulation_in_any_mode);
  plan.add("irregular/accumulation/large-send", large_send_of_what_accumulates).with_at_least(2);
  plan.add_both("irregular/counts", counts);
  plan.add_both("irregular/single-messages", single_messages);
  plan.add_both("irregular/queued", queued);
  plan.add("irregular/rebuilt", rebuilt_while_posted);
  if (options.setup.gpu()) plan.add_both("irregular/stream-order", counts_in_stream_order);

  // Where there are several hosts, the last two ranks mostly share one.
  const int last = options.ranks - 1;
  const std::pair<const char *, Traffic::Path> paths[] = {
      {"far", {0, last}}, {"near", {last, std::max(last - 1, 0)}}, {"self", {0, 0}}};
  for (const bool committed : {false, true}) {
    for (size_t index = 0; index < std::size(paths); ++index) {
      if (options.quick && index != committed) continue;
      plan.add(text("irregular/large/", paths[index].first, committed ? "/committed" : ""),
               [=](Rank &rank) { large_messages(rank, committed, paths[index].second); });
    }
  }
}

} // namespace suite
