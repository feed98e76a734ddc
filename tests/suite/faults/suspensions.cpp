// The whole job is stopped for longer than the timeout, while some ranks wait in a call.
#include "../harness/reduction.hpp"
#include "../parts.hpp"
#include "fixture.hpp"

namespace suite {
namespace {

enum class Blocked { wait, wait_stream, post, barrier, reduction, host_reduction, commit, warm_up, drain, destroy };

/// The caller is the rank that the others wait for. It is a little late on each side of the suspension, so that a
/// deadline which has passed meanwhile has time to fire.
void suspend_past(Rank &rank, double timeout) {
  sleep_for(0.05);
  rank.suspend_job(timeout + 0.3);
  sleep_for(0.2);
}

void call_and_check(Fixture &fixture, Blocked call, const Transfer &ring, Reducer &reducer) {
  Rank &rank = fixture.rank;
  switch (call) {
  case Blocked::wait: return ring.run(1);
  case Blocked::barrier: return EXPECT_OK(gpuwire_barrier(fixture.comm));
  case Blocked::warm_up: return EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  case Blocked::reduction:
  case Blocked::host_reduction: return EXPECT_OK(reducer.attempt(1));
  case Blocked::commit:
    EXPECT_OK(gpuwire_group_commit(ring.group));
    return ring.run(1);
  case Blocked::post:
    for (int post = 0; post < GPUWIRE_MAX_UNFINISHED + 2; ++post) EXPECT_OK(ring.post(1));
    return EXPECT_OK(ring.finish_queue(1));
  case Blocked::wait_stream:
    EXPECT_OK(ring.post(1));
    EXPECT_OK(gpuwire_wait_stream(fixture.comm, rank.stream));
    return ring.expect_arrived(1);
  case Blocked::drain:
    EXPECT_OK(ring.post(1));
    EXPECT_OK(gpuwire_drain(fixture.comm, fixture.timeout));
    return EXPECT_OK(ring.finish(1));
  case Blocked::destroy:
    EXPECT_OK(ring.post(1));
    fixture.comm.destroy();
    return ring.expect_arrived(1);
  }
}

void suspended_in(Rank &rank, Blocked call) {
  // Destroying a real NCCL communicator takes a second or so, which counts against the timeout.
  const bool is_slow = call == Blocked::destroy && rank.setup.nccl() && !rank.device.is_stand_in();
  Fixture fixture(rank, rank.options.timeout * (is_slow ? 5 : 1.5));
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  const Transfer ring(rank, fixture.comm, 64 * KiB);
  Reducer reducer(rank, fixture.comm, {100, GPUWIRE_FLOAT64, GPUWIRE_SUM, call == Blocked::host_reduction});
  ring.run(0);
  EXPECT_OK(reducer.attempt(0));
  fixture.arm();
  rank.mark(Mark::posted);
  if (fixture.is_victim) {
    rank.await(Mark::posted, rank.size);
    suspend_past(rank, fixture.timeout);
  }
  call_and_check(fixture, call, ring, reducer);
  if (call != Blocked::destroy) fixture.end_healthy();
}

// The late rank has just left the callback. The others wait for it in the library, or in their next callback.
void suspended_in_create(Rank &rank) {
  Creation creation = rank.creation();
  // Setting up a GPU, or its stand-in on a busy machine, takes over a second.
  const bool starts_nccl = rank.setup.nccl() && !rank.device.is_stand_in();
  const double timeout = rank.options.timeout * (starts_nccl ? 6 : rank.setup.gpu() ? 3 : 1.5);
  creation.config.timeout_s = timeout;
  creation.intercept = [&](int call, const std::function<int32_t()> &sum) {
    const int32_t result = sum();
    if (result == 0 && rank.index == call % 2) suspend_past(rank, timeout);
    return result;
  };
  const Comm comm = rank.create(creation);
  EXPECT_OK(gpuwire_set_timeout(comm, rank.patience()));
  rank.barrier();
  Transfer(rank, comm, KiB).run();
  rank.barrier();
}

// A suspension must not switch the watchdog off.
void stall_across_suspension(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  fixture.arm();
  if (fixture.is_victim) suspend_past(rank, fixture.timeout);
  const gpuwire_status status = fixture.is_victim ? fixture.await_failure() : TRACED(gpuwire_barrier(fixture.comm));
  EXPECT(rank.resumed_at() > 0, "the communicator failed before the suspension");
  rank.expect_within("noticed", rank.resumed_at(), fixture.timeout + one_second);
  Verdict verdict = fixture.timed_out_on(fixture.victim);
  verdict.mentions.push_back("not posted");
  fixture.expect_untimed(status, verdict);
  fixture.end();
}

} // namespace

void plan_suspensions(Plan &plan) {
  plan.add("suspended/in-create", suspended_in_create).lasting(60 + 60 * plan.options.timeout).with_reports(0);
  const std::pair<const char *, Blocked> calls[] = {
      {"wait", Blocked::wait},           {"wait-stream", Blocked::wait_stream},
      {"post", Blocked::post},           {"barrier", Blocked::barrier},
      {"reduction", Blocked::reduction}, {"host-reduction", Blocked::host_reduction},
      {"commit", Blocked::commit},       {"warm-up", Blocked::warm_up},
      {"drain", Blocked::drain},         {"destroy", Blocked::destroy}};
  for (const auto &[name, kind] : calls) {
    const bool never_waits = kind == Blocked::post && !plan.options.setup.gpu();
    plan.add(text("suspended/in-", name), [call = kind](Rank &rank) { suspended_in(rank, call); })
        .with_reports(0, never_waits);
  }
  plan.add("suspended/then-a-stall", stall_across_suspension);
}

} // namespace suite
