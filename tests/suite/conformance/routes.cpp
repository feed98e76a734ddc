// The choice between routes, and groups that use several.
#include "../harness/exchange.hpp"
#include "../parts.hpp"

namespace suite {
namespace {

std::string route(gpuwire_comm *comm, int peer, size_t bytes) { return gpuwire_route(comm, peer, bytes); }

std::string expected_route(const Rank &rank, int peer, bool is_small) {
  const Setup &setup = rank.setup;
  const bool is_local = setup.host_of(peer, rank.size) == setup.host_of(rank.index, rank.size);
  if (peer == rank.index) return "copy";
  if (setup.nccl()) return is_local && is_small && !setup.direct_is_off ? "direct" : "nccl";
  if (setup.mpi() && !(is_local && setup.automatic())) return "mpi";
  return setup.gpu() ? "direct" : "shm";
}

void names(Rank &rank) {
  for (int peer = 0; peer < rank.size; ++peer) {
    EXPECT_EQUAL(route(rank.comm(), peer, 0), expected_route(rank, peer, true));
    EXPECT_EQUAL(route(rank.comm(), peer, 64 * KiB), expected_route(rank, peer, true));
    EXPECT_EQUAL(route(rank.comm(), peer, 16 * MiB), expected_route(rank, peer, false));
    EXPECT_EQUAL(route(rank.comm(), peer, SIZE_MAX), expected_route(rank, peer, false));
  }
  for (const int peer : {-1, rank.size, GPUWIRE_NO_PEER}) {
    EXPECT_EQUAL(route(rank.comm(), peer, 8), "");
    expect_mention(gpuwire_last_error(), "out of range");
  }
  EXPECT_EQUAL(route(nullptr, 0, 8), "");
}

// A short frame leaves the words of a longer one behind it, which the next long one must not take for its own.
void sizes_round_the_limit(Rank &rank, bool committed) {
  constexpr size_t limit = 256 * KiB;
  std::deque<Transfer> rings;
  for (const size_t bytes : {limit, size_t{1}, limit + 1, size_t{0}, limit - 1, size_t{12}, size_t{4099}}) {
    rings.emplace_back(rank, rank.comm(), bytes).group.commit_if(committed);
  }
  for (int round = 0; round < 3; ++round) {
    for (const Transfer &ring : rings) ring.run(round);
  }
}

// Nothing comes back, so only flow control keeps the sender from overwriting what its late receiver has yet to read.
void one_way_to_a_late_receiver(Rank &rank) {
  Random random(rank.seed);
  std::deque<Transfer> steps;
  for (int step = 0; step < 24; ++step) {
    const size_t bytes = random.size_up_to_bits(16);
    steps.emplace_back(rank, rank.comm(), rank.index == 0 ? End{rank.size - 1, bytes} : End{},
                       rank.index == rank.size - 1 ? End{0, bytes} : End{});
  }
  rank.barrier();
  if (rank.index != 0) sleep_for(0.05);
  for (int step = 0; step < 24; ++step) EXPECT_OK(steps[step].post(step));
  for (int step = 0; step < 24; ++step) EXPECT_OK(steps[step].finish(step));
}

// It works over NCCL's buffers and through slots, so programs written for those may rely on it.
void two_sends_before_their_receives(Rank &rank) {
  const Transfer send(rank, rank.comm(), End{rank.right, 64}, End{}), receive(rank, rank.comm(), End{}, End{rank.left, 64});
  for (int step = 0; step < 4; ++step) {
    for (const Transfer *transfer : {&send, &send, &receive, &receive}) EXPECT_OK(transfer->post(step));
    EXPECT_OK(receive.finish(step));
  }
}

// Each of its peers gets a small flow or a large one, so one group uses every route at once.
void small_and_large_flows(Rank &rank, bool committed) {
  const auto layout = [&](int from, int to) {
    return (from + to) % 2 == 0 ? Layout{8, {40'000}, {16}} : Layout{4, {33, 5}, {4, 160}};
  };
  Exchange exchange(rank, rank.comm());
  for (int peer = 0; peer < rank.size; ++peer) {
    exchange.send(peer, 0, layout(rank.index, peer + (peer > rank.index)));
    exchange.receive(peer, 0, layout(peer, rank.index + (rank.index > peer)));
  }
  exchange.run(committed, 3);
}

// What rank 0 receives is sent only once what it sends has gone round, so neither half of its group may wait for the other.
void halves_move_side_by_side(Rank &rank, size_t sent_bytes, size_t received_bytes) {
  const auto bytes_from = [&](int sender) { return sender == 0 ? sent_bytes : received_bytes; };
  const End to{rank.right, bytes_from(rank.index)}, from{rank.left, bytes_from(rank.left)};
  const Transfer first(rank, rank.comm(), rank.index == 0 ? to : End{}, from);
  const Transfer second(rank, rank.comm(), rank.index == 0 ? End{} : to, End{});
  for (int round = 0; round < 4; ++round) {
    first.run(round);
    second.run(round);
  }
}

} // namespace

void plan_routes(Plan &plan) {
  plan.add("routes/names", names);
  if (plan.options.setup.host()) return;
  plan.add_both("routes/sizes-round-the-limit", sizes_round_the_limit);
  plan.add("routes/one-way", one_way_to_a_late_receiver);
  if (!plan.options.setup.mpi()) plan.add("routes/two-sends-ahead", two_sends_before_their_receives);
  plan.add_both("routes/small-and-large", small_and_large_flows);
  plan.add("routes/side-by-side/large-send", [](Rank &rank) { halves_move_side_by_side(rank, MiB, 100); });
  plan.add("routes/side-by-side/large-receive", [](Rank &rank) { halves_move_side_by_side(rank, 100, MiB); });
}

} // namespace suite
