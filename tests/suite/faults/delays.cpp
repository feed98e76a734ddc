// A rank that says that it will be slow.
#include "../harness/reduction.hpp"
#include "../parts.hpp"
#include "fixture.hpp"

namespace suite {
namespace {

constexpr char delay_reason[] = "writing a checkpoint";
constexpr double timeouts_of_delay = 2.5;

/// The victim announces far more than it takes, as users will.
void be_slow(Fixture &fixture, gpuwire_comm *announced_on) {
  fixture.arm();
  if (!fixture.is_victim) return;
  EXPECT_OK(gpuwire_expect_delay(announced_on, long_timeout, delay_reason));
  sleep_for(timeouts_of_delay * fixture.timeout);
  EXPECT_OK(gpuwire_expect_delay(announced_on, 0, nullptr));
}

using DelayedCall = void (*)(Rank &, gpuwire_comm *, const Transfer &);

void delayed_in(Rank &rank, DelayedCall call) {
  Fixture fixture(rank, rank.options.timeout);
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  const Transfer ring(rank, fixture.comm, MiB);
  ring.run(0);
  EXPECT_OK(Reducer(rank, fixture.comm, {100}).attempt(0));
  be_slow(fixture, fixture.comm);
  call(rank, fixture.comm, ring);
  fixture.end_healthy();
}

void announced_on_another_communicator(Rank &rank) {
  Fixture used(rank, rank.options.timeout), other(rank, long_timeout);
  const Transfer ring(rank, used.comm, KiB);
  ring.run(0);
  be_slow(used, other.comm);
  for (int round = 1; round <= rank.size; ++round) ring.run(round);
  used.end_healthy();
  other.end_healthy();
}

void stalls_after(Rank &rank, bool ends_delay) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer ring(rank, fixture.comm, KiB);
  ring.run(0);
  const double length = timeouts_of_delay * fixture.timeout;
  Verdict verdict = fixture.timed_out_on(fixture.victim);
  if (!ends_delay) verdict.mentions.insert(verdict.mentions.end(), {delay_reason, "ran out"});
  fixture.arm();
  if (fixture.is_victim) {
    EXPECT_OK(gpuwire_expect_delay(fixture.comm, ends_delay ? long_timeout : length, delay_reason));
    sleep_for(length);
    if (ends_delay) EXPECT_OK(gpuwire_expect_delay(fixture.comm, 0, nullptr));
    rank.mark(Mark::fault);
  }
  fixture.expect(fixture.is_victim ? fixture.await_failure() : Fixture::until_failure(ring, 1), verdict,
                 fixture.timeout + one_second);
  fixture.end();
}

void dies_in_delay(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer ring(rank, fixture.comm, KiB);
  ring.run(0);
  fixture.arm();
  if (fixture.is_victim) {
    EXPECT_OK(gpuwire_expect_delay(fixture.comm, long_timeout, delay_reason));
    sleep_for(timeouts_of_delay * fixture.timeout);
    rank.mark(Mark::fault);
    rank.die_by_sigkill();
  }
  fixture.expect(Fixture::until_failure(ring, 1), fixture.lost(fixture.victim), one_second);
  fixture.end();
}

// Rank 0 is in a delay, which is no excuse for rank 2.
void another_rank_stalls(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer stuck(rank, fixture.comm, {}, rank.index == 1 ? End{2, KiB} : End{});
  if (rank.index == 0) EXPECT_OK(gpuwire_expect_delay(fixture.comm, long_timeout, delay_reason));
  Verdict verdict = fixture.timed_out_on(2);
  verdict.mentions.push_back("outside gpuwire");
  fixture.begin();
  fixture.expect(rank.index == 1 ? stuck.attempt(0) : fixture.await_failure(), verdict, fixture.timeout + one_second);
  fixture.end();
}

} // namespace

void plan_delays(Plan &plan) {
  const std::pair<const char *, DelayedCall> calls[] = {
      {"wait",
       [](Rank &rank, gpuwire_comm *, const Transfer &ring) {
         for (int round = 1; round <= rank.size; ++round) ring.run(round);
       }},
      {"wait-stream",
       [](Rank &rank, gpuwire_comm *comm, const Transfer &ring) {
         EXPECT_OK(ring.post(1));
         EXPECT_OK(gpuwire_wait_stream(comm, rank.stream));
         ring.expect_arrived(1);
       }},
      {"post",
       [](Rank &, gpuwire_comm *, const Transfer &ring) {
         for (int post = 0; post < GPUWIRE_MAX_UNFINISHED + 2; ++post) EXPECT_OK(ring.post(1));
         EXPECT_OK(ring.finish_queue(1));
       }},
      {"barrier", [](Rank &, gpuwire_comm *comm, const Transfer &) { EXPECT_OK(gpuwire_barrier(comm)); }},
      {"reduction",
       [](Rank &rank, gpuwire_comm *comm, const Transfer &) { EXPECT_OK(Reducer(rank, comm, {100}).attempt(1)); }},
      {"host-reduction",
       [](Rank &rank, gpuwire_comm *comm, const Transfer &) {
         EXPECT_OK(Reducer(rank, comm, {100, GPUWIRE_FLOAT64, GPUWIRE_SUM, true}).attempt(1));
       }},
      {"commit", [](Rank &, gpuwire_comm *, const Transfer &ring) { EXPECT_OK(gpuwire_group_commit(ring.group)); }},
      {"warm-up", [](Rank &, gpuwire_comm *comm, const Transfer &) { EXPECT_OK(gpuwire_warm_up_all(comm)); }},
  };
  for (const auto &[name, body] : calls) {
    const bool never_waits = std::string(name) == "post" && !plan.options.setup.gpu();
    plan.add(text("delay/in-", name), [call = body](Rank &rank) { delayed_in(rank, call); })
        .with_reports(0, never_waits);
  }
  plan.add("delay/on-another-communicator", announced_on_another_communicator).with_reports(0);
  plan.add("delay/overruns", [](Rank &rank) { stalls_after(rank, false); }).with_reports(1);
  plan.add("delay/ends-then-stalls", [](Rank &rank) { stalls_after(rank, true); }).with_reports(1);
  plan.add("delay/dies", dies_in_delay).with_reports(1);
  plan.add("delay/another-rank-stalls", another_rank_stalls).with_at_least(3).with_reports(1);
}

} // namespace suite
