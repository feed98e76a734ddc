// How an exchange is ordered with the caller's other work, and what a post does and does not wait for.
#include "../harness/reduction.hpp"
#include "../harness/transfer.hpp"
#include "../parts.hpp"

namespace suite {
namespace {

constexpr size_t small_and_large[] = {3 * KiB, 3 * MiB};

// Half of the ranks are slow, then the other half. Work before the post writes both buffers, and work after it reads
// one and overwrites the other, so a transfer that runs early or late on either side leaves wrong bytes.
void expect_stream_order(Rank &rank, Stream stream, bool committed) {
  for (const size_t bytes : small_and_large) {
    const Transfer ring(rank, rank.comm(), bytes);
    const Buffer later(rank.device, bytes);
    ring.group.commit_if(committed);
    for (int round = 0; round < 2; ++round) {
      const During during(bytes, " bytes, round ", round);
      if (rank.index % 2 == round) rank.device.spin(0.02, stream);
      ring.in.fill(Buffer::untouched, stream);
      EXPECT_OK(ring.post(round, stream));
      // On the host nothing is queued, so there the wait is what orders.
      if (rank.setup.host()) EXPECT_OK(gpuwire_wait_stream(rank.comm(), stream));
      rank.device.copy(later.data(), ring.in.data(), bytes, stream);
      ring.out.fill(Buffer::untouched, stream);
      if (round == 0) rank.device.synchronize(stream);
      else EXPECT_OK(gpuwire_wait_stream(rank.comm(), stream));
      EXPECT_OK(gpuwire_check(rank.comm()));
      later.expect(ring.key_in(round));
    }
  }
}

void wait_stream_covers_all_work(Rank &rank) {
  const Transfer ring(rank, rank.comm(), KiB);
  const Buffer later(rank.device, KiB);
  EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
  if (rank.index == 0) sleep_for(0.03);
  EXPECT_OK(ring.post(0));
  if (rank.device.gpu) rank.device.spin(0.03, rank.stream);
  later.fill(rank.seed, rank.stream);
  EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
  EXPECT(rank.device.idle(rank.stream), "the stream is still busy");
  later.expect(rank.seed);
  ring.expect_arrived(0);
}

// Rank 0 finishes work on its stream after the start, while its peers have not even posted.
void work_between_start_and_join(Rank &rank, bool committed) {
  const OwnStream other(rank.device);
  const Transfer ring(rank, rank.comm(), 200 * KiB);
  const Buffer interior(rank.device, MiB), later(rank.device, ring.in.size());
  ring.group.commit_if(committed);
  int round = 0;
  for (const Stream joining : {rank.stream, Stream{other}}) {
    if (rank.index != 0) rank.await(Mark::posted, round + 1);
    ring.out.fill(ring.key_out(round), rank.stream);
    EXPECT_OK(gpuwire_start(ring.group, rank.stream));
    interior.fill(round, rank.stream);
    EXPECT(eventually(rank.patience(), [&] { return rank.device.idle(rank.stream); }), "start holds the stream");
    if (rank.index == 0 && rank.options.needs_caller()) rank.mark(Mark::posted);
    EXPECT_OK(gpuwire_join(ring.group, joining));
    if (rank.device.gpu) rank.device.copy(later.data(), ring.in.data(), later.size(), joining);
    if (rank.index == 0 && !rank.options.needs_caller()) rank.mark(Mark::posted);
    EXPECT_OK(gpuwire_wait_stream(rank.comm(), joining));
    (rank.device.gpu ? later : ring.in).expect(ring.key_in(round));
    interior.expect(round++);
  }
}

void post_waits_for_no_peer(Rank &rank, bool committed) {
  int round = 0;
  for (const size_t bytes : {size_t{16}, 24 * MiB}) {
    const Transfer ring(rank, rank.comm(), bytes);
    ring.group.commit_if(committed);
    if (rank.index != 0) rank.await(Mark::posted, round + 1);
    EXPECT_OK(ring.start(round));
    int32_t done = 1;
    if (rank.index == 0) {
      EXPECT_OK(gpuwire_test(ring.group, &done));
      EXPECT_EQUAL(done, 0);
      rank.mark(Mark::posted);
    }
    const auto finished = [&] {
      EXPECT_OK(gpuwire_test(ring.group, &done));
      return done != 0;
    };
    EXPECT(eventually(rank.patience(), finished), "test never says done");
    ring.expect_arrived(round++);
  }
}

void post_waits_for_no_gpu(Rank &rank, bool committed) {
  for (const size_t bytes : small_and_large) {
    const Transfer ring(rank, rank.comm(), bytes);
    ring.group.commit_if(committed);
    rank.device.hold(rank.stream);
    EXPECT_OK(ring.post(0));
    EXPECT_OK(ring.post(1));
    rank.barrier();
    int32_t done = 1;
    EXPECT_OK(gpuwire_test(ring.group, &done));
    EXPECT_EQUAL(done, 0);
    rank.device.release();
    EXPECT_OK(ring.finish(1));
  }
}

// What repeats is recorded as a graph at some post, and a graph is destroyed with its group.
void repeats_wait_for_no_gpu(Rank &rank) {
  const Transfer ring(rank, rank.comm(), 3 * KiB);
  Reducer sum(rank, rank.comm(), {});
  ring.run(0);
  EXPECT_OK(sum.attempt(0));
  for (int round = 1; round <= 5; ++round) {
    Transfer spent(rank, rank.comm(), KiB);
    EXPECT_OK(gpuwire_group_commit(spent.group));
    spent.run(0);
    sum.prepare(round);
    rank.device.hold(rank.stream);
    EXPECT_OK(gpuwire_group_destroy(&spent.group.handle));
    for (int repeat = 0; repeat < 4; ++repeat) {
      EXPECT_OK(ring.post(round));
      EXPECT_OK(sum.post(rank.stream));
    }
    rank.barrier();
    rank.device.release();
    EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
    ring.expect_arrived(round);
    sum.expect_result(round);
  }
}

// Freeing what a group held can wait for the whole device, and no launch gets past it meanwhile.
void post_behind_a_free(Rank &rank) {
  const Comm comm = rank.create();
  const OwnStream other(rank.device);
  const Transfer ring(rank, comm, KiB);
  Transfer spent(rank, comm, 3 * MiB);
  EXPECT_OK(gpuwire_group_commit(spent.group));
  spent.run(0);
  ring.run(0);
  ring.out.fill_now(ring.key_out(1));
  rank.barrier();
  rank.device.hold(other);
  EXPECT_OK(gpuwire_group_destroy(&spent.group.handle));
  EXPECT_OK(gpuwire_set_timeout(comm, rank.options.timeout));
  const double started = now();
  EXPECT_OK(gpuwire_wait(ring.group));
  const gpuwire_status status = TRACED(gpuwire_post(ring.group, rank.stream));
  EXPECT_OK(gpuwire_set_timeout(comm, rank.patience()));
  rank.expect_within("returned", started, rank.options.timeout + 1);
  rank.device.release();
  EXPECT_OK(status == GPUWIRE_ERR_BUSY ? gpuwire_post(ring.group, rank.stream) : status);
  EXPECT_OK(ring.finish(1));
}

// Every replay must carry new bytes, through either slot.
void many_replays(Rank &rank, bool committed) {
  for (const size_t bytes : {size_t{24}, 100 * KiB, MiB, 5 * MiB}) {
    const Transfer ring(rank, rank.comm(), bytes);
    ring.group.commit_if(committed);
    for (int round = 0; round < rank.options.rounds(400, 20, 20); ++round) ring.run(round);
  }
}

// The others make no gpuwire call between their post and the end of rank 0's wait.
void moves_without_calls(Rank &rank, bool committed) {
  const Transfer ring(rank, rank.comm(), 24 * MiB);
  ring.group.commit_if(committed);
  if (rank.index == 0) rank.await(Mark::posted, rank.size - 1);
  EXPECT_OK(ring.post(0));
  if (rank.index != 0) {
    rank.mark(Mark::posted);
    rank.await(Mark::released);
  }
  EXPECT_OK(ring.finish(0));
  rank.mark(Mark::released);
}

// Rank 0 does everything before its peers have posted anything, so none of it can have waited.
void post_takes_a_snapshot(Rank &rank, bool committed) {
  const Transfer cleared(rank, rank.comm(), 3 * MiB), refill(rank, rank.comm(), 900);
  Transfer destroyed(rank, rank.comm(), 70 * KiB);
  cleared.group.commit_if(committed);
  destroyed.group.commit_if(committed);
  if (rank.index != 0) rank.await(Mark::posted);

  EXPECT_OK(destroyed.post(0));
  EXPECT_OK(gpuwire_group_destroy(&destroyed.group.handle));
  EXPECT(!destroyed.group.handle, "destroy left the handle set");
  EXPECT_OK(cleared.post(1));
  EXPECT_OK(gpuwire_post(cleared.group, rank.stream));
  EXPECT_OK(gpuwire_group_clear(cleared.group));
  cleared.group.send(refill.out, rank.right);
  cleared.group.receive(refill.in, rank.left);
  refill.out.fill(refill.key_out(2), rank.stream);
  EXPECT_OK(gpuwire_post(cleared.group, rank.stream));
  EXPECT_OK(gpuwire_group_clear(cleared.group));
  rank.mark(Mark::posted);

  EXPECT_OK(gpuwire_wait(cleared.group));
  refill.expect_arrived(2);
  cleared.expect_arrived(1);
  destroyed.expect_arrived(0);
}

void many_unfinished_posts(Rank &rank, bool committed, size_t bytes) {
  const Transfer ring(rank, rank.comm(), bytes);
  ring.group.commit_if(committed);
  ring.out.fill_now(ring.key_out(0));
  if (rank.index != 0) {
    rank.await(Mark::posted);
    sleep_for(0.05);
    rank.mark(Mark::released);
  }
  for (int post = 0; post < GPUWIRE_MAX_UNFINISHED; ++post) EXPECT_OK(gpuwire_post(ring.group, rank.stream));
  rank.mark(Mark::posted);
  EXPECT_OK(gpuwire_post(ring.group, rank.stream));
  EXPECT(rank.marked(Mark::released), "the post past the limit did not block");
  const int more = bytes > KiB ? 4 : rank.options.rounds(1000, 200, 4);
  for (int post = 0; post < more; ++post) EXPECT_OK(gpuwire_post(ring.group, rank.stream));
  EXPECT_OK(ring.finish(0));
}

// A sender that is far ahead must not overwrite what its receiver has yet to read.
void sender_runs_ahead(Rank &rank) {
  std::deque<Transfer> steps;
  for (int step = 0; step < 12; ++step) {
    const size_t bytes = step % 4 == 3 ? 3 * MiB : 100 + step;
    steps.emplace_back(rank, rank.comm(), rank.index == 0 ? End{1, bytes} : End{},
                       rank.index == 1 ? End{0, bytes} : End{});
  }
  if (rank.index != 0) rank.await(Mark::posted);
  int round = 0;
  for (const Transfer &step : steps) EXPECT_OK(step.post(round++));
  rank.mark(Mark::posted);
  round = 0;
  for (const Transfer &step : steps) EXPECT_OK(step.finish(round++));
}

void drain_while_healthy(Rank &rank) {
  const Transfer ring(rank, rank.comm(), MiB);
  EXPECT_OK(gpuwire_drain(rank.comm(), rank.patience()));
  EXPECT_OK(gpuwire_drain(rank.comm(), 0));
  if (rank.index != 0) rank.await(Mark::posted);
  EXPECT_OK(ring.start(0));
  if (rank.index == 0) {
    EXPECT_STATUS(gpuwire_drain(rank.comm(), 0), GPUWIRE_ERR_BUSY);
    const double started = now();
    EXPECT_STATUS(gpuwire_drain(rank.comm(), 0.05), GPUWIRE_ERR_BUSY);
    EXPECT(now() - started >= 0.05, "drain gave up early");
    rank.expect_within("gave up", started, 1.05);
    rank.mark(Mark::posted);
  }
  EXPECT_OK(gpuwire_drain(rank.comm(), rank.patience()));
  EXPECT_OK(gpuwire_check(rank.comm()));
  ring.expect_arrived(0);
}

} // namespace

void plan_streams(Plan &plan) {
  const auto add_order = [&](const char *name, Stream stream) {
    plan.add_both(text("streams/order/", name),
                  [stream](Rank &rank, bool committed) { expect_stream_order(rank, stream, committed); });
  };
  add_order("null", nullptr);
  if (plan.options.setup.gpu()) {
    add_order("legacy", cuda::legacy_stream);
    add_order("per-thread", cuda::per_thread_stream);
    plan.add_both("streams/order/blocking", [](Rank &rank, bool committed) {
      expect_stream_order(rank, OwnStream(rank.device, cuda::stream_blocking), committed);
    });
    plan.add_both("streams/order/non-blocking",
                  [](Rank &rank, bool committed) { expect_stream_order(rank, rank.stream, committed); });
    plan.add_both("streams/replays", many_replays);
  }
  plan.add("streams/wait-stream", wait_stream_covers_all_work);
  plan.add_both("streams/start-and-join", work_between_start_and_join);
  plan.add_both("streams/post-waits-for-no-peer", post_waits_for_no_peer);
  if (plan.options.setup.host() || !plan.options.needs_caller()) {
    plan.add_both("streams/moves-without-calls", moves_without_calls);
  }
  plan.add("streams/drain", drain_while_healthy);
  // There a post waits for its stream, and for the post before it.
  if (plan.options.needs_caller()) return;
  plan.add_both("streams/snapshot", post_takes_a_snapshot);
  for (const size_t bytes : {size_t{600}, 300 * KiB}) {
    plan.add_both(text("streams/unfinished-posts", bytes > KiB ? "/large" : ""),
                  [=](Rank &rank, bool committed) { many_unfinished_posts(rank, committed, bytes); });
  }
  plan.add("streams/sender-runs-ahead", sender_runs_ahead);
  if (plan.options.setup.host()) return;
  plan.add_both("streams/post-waits-for-no-gpu", post_waits_for_no_gpu);
  plan.add("streams/repeats-wait-for-no-gpu", repeats_wait_for_no_gpu);
  plan.add("streams/post-behind-a-free", post_behind_a_free).with_reports(0);
}

} // namespace suite
