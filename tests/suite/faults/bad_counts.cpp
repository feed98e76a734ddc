// A count below 0 or above the capacity. The timeout is long: every rank must be told.
#include "../harness/graph.hpp"
#include "../parts.hpp"
#include "fixture.hpp"

namespace suite {
namespace {

struct BadCount {
  const char *name;
  int64_t count;
  size_t capacity;
  bool committed;
  bool to_itself = false;
  /// The sender makes no call after its post, so only its monitor can speak for it.
  bool stays_away = false;
  bool is_replayed = false;
};

void sends_bad_count(Rank &rank, const BadCount &bad) {
  Fixture fixture(rank, long_timeout);
  const int sender = fixture.victim, receiver = bad.to_itself ? sender : (sender + 1) % rank.size;
  const Buffer out(rank.device, 8 * bad.capacity), in(rank.device, out.size());
  const Buffer count_out(rank.device, 8), count_in(rank.device, 8);
  const Group group(fixture.comm);
  const auto word = [](const Buffer &buffer) { return reinterpret_cast<int64_t *>(buffer.data()); };
  if (rank.index == sender) {
    EXPECT_OK(gpuwire_group_send_counted(group, out.data(), 8, bad.capacity, word(count_out), receiver, 0));
  }
  if (rank.index == receiver) {
    EXPECT_OK(gpuwire_group_recv_counted(group, in.data(), 8, bad.capacity, word(count_in), sender, 0));
  }
  group.commit_if(bad.committed);
  out.fill_now(rank.seed);
  const int64_t nothing = 0;
  rank.device.copy_now(count_out.data(), &nothing, 8);
  EXPECT_OK(group.post_and_wait(rank.stream));
  rank.device.copy_now(count_out.data(), &bad.count, 8);
  count_in.fill_now(Buffer::untouched);
  std::optional<Graph> graph;
  if (bad.is_replayed) graph.emplace(rank.stream, [&] { EXPECT_OK(gpuwire_post(group, rank.stream)); });

  fixture.begin();
  if (graph) graph->launch(rank.stream);
  gpuwire_status status = TRACED(graph ? gpuwire_wait_stream(fixture.comm, rank.stream) : gpuwire_post(group, rank.stream));
  if (bad.stays_away && rank.index == sender) rank.await(Mark::noticed, rank.size - 1);
  if (status == GPUWIRE_OK && !graph) status = TRACED(gpuwire_wait(group));
  if (status == GPUWIRE_OK && rank.index != sender && rank.index != receiver) status = fixture.await_failure();
  const std::vector<std::string> mentions = {text("rank ", sender), text("is ", bad.count), text(bad.capacity)};
  fixture.expect(status, {GPUWIRE_ERR_MISMATCH, sender, mentions}, one_second);
  fixture.end();
  in.expect_guards();
  count_in.expect_guards();
  out.expect(rank.seed);
}

} // namespace

void plan_bad_counts(Plan &plan) {
  const BadCount counts[] = {
      {"negative", -1, 1000, false},
      {"one-too-many/sender-stays-away", 1001, 1000, true, false, true},
      {"to-itself", 1001, 1000, true, true},
      // Its bytes are 8, modulo 2^64.
      {"wraps-round", (int64_t{1} << 61) + 1, 1200000, true},
      {"replayed", 1001, 1000, true, false, false, true},
      {"lowest", INT64_MIN, 1200000, false},
      {"no-capacity", 1, 0, false},
  };
  for (const BadCount &bad : counts) {
    if (bad.is_replayed && refuses_graphs(plan.options.setup)) continue;
    plan.add(text("mismatch/count/", bad.name), [bad](Rank &rank) { sends_bad_count(rank, bad); }).with_reports(1);
  }
}

} // namespace suite
