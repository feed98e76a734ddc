// Posts that are queued on a GPU, whose beginnings and ends the library may learn of only through events.
#include "../parts.hpp"
#include "fixture.hpp"

namespace suite {
namespace {

/// Enough for the last to leave their ends to events.
constexpr int long_queue = 30;
/// Too large for flagged stores. Over NCCL within a host, such a message has no kernel of the library's.
constexpr size_t large_bytes = 300 * KiB;

void queue_posts(Rank &rank, const Transfer &transfer, int posts) {
  transfer.out.fill_now(transfer.key_out(0));
  rank.device.hold(rank.stream);
  for (int post = 0; post < posts; ++post) EXPECT_OK(gpuwire_post(transfer.group, rank.stream));
}

void stall_far_down(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer ring(rank, fixture.comm, KiB);
  Verdict verdict = fixture.timed_out_on(fixture.victim);
  verdict.mentions.push_back("in exchange 21,");
  queue_posts(rank, ring, fixture.is_victim ? 20 : long_queue);
  fixture.begin();
  rank.device.release();
  rank.device.synchronize(rank.stream);
  fixture.expect(fixture.await_failure(), verdict, fixture.timeout + one_second);
  fixture.end();
}

// Rank 1 makes no call from its last post until rank 0 has left, for which that must learn that all has arrived.
void ends_while_the_caller_is_away(Rank &rank, bool last_one_waits) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer to_rank_1 = one_way(rank, fixture.comm, 0, 1, KiB);
  queue_posts(rank, to_rank_1, long_queue - (rank.index == 0));
  fixture.arm();
  rank.device.release();
  if (rank.index == 0) {
    if (last_one_waits) sleep_for(fixture.timeout / 4);
    EXPECT_OK(gpuwire_post(to_rank_1.group, rank.stream));
    sleep_for(1.5 * fixture.timeout);
    EXPECT_OK(gpuwire_set_timeout(fixture.comm, rank.patience()));
    EXPECT_OK(gpuwire_destroy(&fixture.comm.handle));
    return rank.mark(Mark::released);
  }
  rank.await(Mark::released);
  EXPECT_OK(gpuwire_set_timeout(fixture.comm, rank.patience()));
  EXPECT_OK(to_rank_1.finish(0));
}

void report_after_its_stream(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  const Transfer ring(rank, fixture.comm, KiB);
  queue_posts(rank, ring, long_queue);
  rank.device.release();
  rank.device.synchronize(rank.stream);
  const std::string report = report_of(fixture.comm);
  EXPECT(report.find("not reached") == std::string::npos && report.find("unfinished") == std::string::npos, report);
  fixture.end_healthy();
}

// The second post's stream is idle, but its exchange cannot begin before the first has.
void on_an_idle_stream_behind_a_busy_one(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const OwnStream idle(rank.device);
  const Transfer small(rank, fixture.comm, KiB), large(rank, fixture.comm, large_bytes);
  large.run(0);
  fixture.arm();
  rank.device.hold(rank.stream);
  // It leaves the thread that calls NCCL awake.
  EXPECT_OK(large.post(1, idle));
  EXPECT_OK(small.post(2));
  EXPECT_OK(large.post(2, idle));
  sleep_for(1.5 * fixture.timeout);
  EXPECT_OK(gpuwire_set_timeout(fixture.comm, rank.patience()));
  rank.barrier();
  rank.device.release();
  EXPECT_OK(large.finish(2));
  small.expect_arrived(2);
  fixture.end_healthy();
}

// Nothing of the refused post may reach its stream later on.
void refused_on_a_stream_that_is_then_destroyed(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  const Transfer refused(rank, fixture.comm, large_bytes), next(rank, fixture.comm, large_bytes);
  for (int round = 0; round < 2; ++round) refused.run(round);
  refused.group.receive(refused.in, rank.left, 1);
  sleep_for(0.01);
  EXPECT_STATUS(gpuwire_post(refused.group, OwnStream(rank.device)), GPUWIRE_ERR_ARGUMENT);
  next.run(0);
  fixture.end_healthy();
}

} // namespace

void plan_queues(Plan &plan) {
  if (!plan.options.setup.gpu() || plan.options.needs_caller()) return;
  plan.add("queue/stall-far-down", stall_far_down).with_ranks(2).with_reports(1);
  for (const bool waits : {false, true}) {
    plan.add(text("queue/caller-is-away", waits ? "/last-one-waits" : ""),
             [waits](Rank &rank) { ends_while_the_caller_is_away(rank, waits); })
        .with_ranks(2)
        .with_reports(0);
  }
  plan.add("queue/report", report_after_its_stream).with_reports(0);
  plan.add("queue/idle-stream-behind-a-busy-one", on_an_idle_stream_behind_a_busy_one).with_reports(0);
  plan.add("queue/refused-then-stream-is-destroyed", refused_on_a_stream_that_is_then_destroyed).with_reports(0);
}

} // namespace suite
