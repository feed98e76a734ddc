// Control links that break while both of their ranks live.
#include "../harness/reduction.hpp"
#include "../parts.hpp"
#include "control_links.hpp"
#include "fixture.hpp"
#include "slow_link.hpp"

#include <cmath>

namespace suite {
namespace {

/// Longer than the library holds back a loss before it reports it.
constexpr double time_to_raise_alarm = 0.6;

enum class Activity { idle, exchanging, committing, reducing };

void break_links_repeatedly(Rank &rank) {
  Random random(hash(rank.seed, rank.index));
  int broken = 0;
  for (int time = 0; time < 8; ++time) {
    broken += break_control_links(time % 2 ? Break::close : Break::reset);
    const ResetInSend reset(random.between(0, 3));
    sleep_for(1e-3 * random.between(1, 120));
  }
  EXPECT(broken > 0, "no control link was found");
}

void breaks_during(Rank &rank, Activity activity) {
  Fixture fixture(rank, rank.patience());
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  const Transfer ring(rank, fixture.comm, 100 * KiB);
  Reducer sum(rank, fixture.comm, {100}), host_sum(rank, fixture.comm, {3, GPUWIRE_INT64, GPUWIRE_SUM, true});
  ring.run(0);
  rank.barrier();

  std::thread injector([&] {
    if (fixture.is_victim) break_links_repeatedly(rank);
    rank.mark(Mark::released);
  });
  for (int round = 1; !rank.true_everywhere(rank.marked(Mark::released, rank.size)); ++round) {
    switch (activity) {
    case Activity::idle: sleep_for(0.05); break;
    case Activity::exchanging: ring.run(round); break;
    case Activity::reducing: EXPECT_OK((round % 2 ? sum : host_sum).attempt(round)); break;
    case Activity::committing:
      EXPECT_OK(gpuwire_group_clear(ring.group));
      ring.group.send(ring.out, rank.right);
      ring.group.receive(ring.in, rank.left);
      EXPECT_OK(gpuwire_group_commit(ring.group));
      ring.run(round);
      break;
    }
  }
  injector.join();
  sleep_for(time_to_raise_alarm);
  fixture.end_healthy();
}

// Rank 0 leaves. If its last message is lost, rank 1 dials a closed port, which must not pass for a death.
void reset_in_destroy(Rank &rank, int resetting_rank, int sends) {
  Fixture fixture(rank, rank.patience());
  const Transfer last = one_way(rank, fixture.comm, 0, 1, KiB);
  last.run();
  rank.barrier();
  std::optional<ResetInSend> reset;
  if (rank.index == resetting_rank) reset.emplace(sends);
  rank.barrier();
  if (rank.index == 1) {
    rank.await(Mark::released);
    sleep_for(time_to_raise_alarm);
    EXPECT_OK(gpuwire_check(fixture.comm));
  }
  const double started = now();
  fixture.comm.destroy();
  rank.expect_within("destroyed", started, cleanup_limit);
  rank.mark(Mark::released);
  if (!reset || reset->has_happened()) return;
  EXPECT(sends > 0 || rank.index != 0, "the monitor thread's send() was not intercepted");
  throw Skip{"destroy takes fewer sends than that"};
}

void killed_after_reset(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  rank.barrier();
  if (fixture.is_victim) {
    EXPECT(break_control_links(Break::reset) > 0, "no control link was found");
    sleep_for(time_to_raise_alarm);
    rank.mark(Mark::fault);
    rank.die_by_sigkill();
  }
  fixture.expect(fixture.await_failure(), fixture.lost(fixture.victim), one_second);
  fixture.end();
}

void outage_inside_timeout(Rank &rank, Outage::Kind kind, Activity activity) {
  if (!Outage::is_possible(kind)) throw Skip{"this kernel has no socket filters"};
  // TCP gives up on a silent link only after whole seconds.
  const double timeout = 10, seconds = kind == Outage::Kind::silent ? 4.4 : 2;
  Fixture fixture(rank, timeout);
  const Transfer ring(rank, fixture.comm, KiB);
  ring.run(0);
  EXPECT(count_control_links() > 0, "no control link was found");
  fixture.arm();
  std::thread network([&] {
    // TCP also counts the quiet before and after an outage, up to the nearest keep-alive that gets through.
    const double quiet = kind == Outage::Kind::silent && activity == Activity::idle ? 1 : 0;
    sleep_for(0.8 * quiet);
    {
      const Outage outage(kind);
      sleep_for(seconds);
    }
    // A dial that began in the outage has to run out, before the timeout is made shorter.
    sleep_for(std::max(1.3 * quiet, time_to_raise_alarm));
    rank.mark(Mark::released);
  });
  for (int round = 1; !rank.true_everywhere(rank.marked(Mark::released, rank.size)); ++round) {
    if (activity == Activity::exchanging) ring.run(round);
    sleep_for(0.05);
  }
  network.join();
  ring.run(-1);
  fixture.end_healthy();
}

// With a short timeout, TCP breaks a link for one keep-alive that goes unanswered. That is no proof of a lost host.
void keep_alives_are_lost(Rank &rank) {
  if (!Outage::is_possible(Outage::Kind::forgotten)) throw Skip{"this kernel has no socket filters"};
  Fixture fixture(rank, 1);
  fixture.arm();
  {
    const Outage outage(Outage::Kind::forgotten);
    sleep_for(2.5 + time_to_raise_alarm);
  }
  EXPECT_OK(gpuwire_check(fixture.comm));
  fixture.end_healthy();
}

// The receiver trusts completions for a while after an exchange, and hears nothing of the abort. So the sender must
// not take its broken link for an acknowledgement: NCCL's aborted kernel would signal a transfer that it skipped.
void abort_behind_broken_link(Rank &rank, bool committed) {
  constexpr int sender = 0, receiver = 1;
  Fixture fixture(rank, long_timeout);
  const Transfer small = one_way(rank, fixture.comm, sender, receiver, KiB);
  const Transfer huge = one_way(rank, fixture.comm, sender, receiver, rank.device.scaled(64 * MiB));
  huge.group.commit_if(committed);
  huge.run(0);
  huge.out.fill_now(huge.key_out(1));
  // The old lease runs out, so that the next exchange brings a whole new one.
  sleep_for(0.5);
  rank.barrier();
  small.run();
  rank.barrier();

  Verdict verdict = fixture.lost(sender);
  if (rank.index == sender) {
    EXPECT_OK((rank.options.needs_caller() ? gpuwire_start : gpuwire_post)(huge.group, rank.stream));
    sleep_for(0.02);
    const SlowLink black_hole(INFINITY);
    const OneSidedBreak broken;
    EXPECT(broken.links() > 0, "no control link was found");
    sleep_for(0.01);
    EXPECT_OK(gpuwire_abort(fixture.comm, "behind a broken link"));
    rank.mark(Mark::fault);
    sleep_for(1.5);
    verdict = {GPUWIRE_ERR_ABORTED, sender};
  } else {
    rank.await(Mark::fault);
    sleep_for(0.03);
    // OK is right if the sender held its abort back until all had arrived.
    if (huge.group.post_and_wait(rank.stream) == GPUWIRE_OK) huge.expect_arrived(1);
  }
  const gpuwire_status status = fixture.await_failure();
  // Over its own sockets NCCL sees the abort, and the notice is too late to explain it.
  if (rank.setup.nccl_network && gpuwire_culprit(fixture.comm) == -1) verdict = {GPUWIRE_ERR_PEER, -1, {"NCCL"}};
  fixture.expect_untimed(status, verdict);
  fixture.end();
  huge.expect_guards();
}

// An abort frees the sender's stream, on which the second exchange may overwrite a buffer that the first is sent from.
void abort_with_exchanges_queued(Rank &rank) {
  constexpr int sender = 0, receiver = 1;
  Fixture fixture(rank, long_timeout);
  const Transfer first = one_way(rank, fixture.comm, sender, receiver, MiB);
  const Transfer second = one_way(rank, fixture.comm, sender, receiver, MiB);
  first.run(0);
  second.run(0);
  first.out.fill_now(first.key_out(1));
  second.out.fill_now(second.key_out(2));
  rank.barrier();

  if (rank.index == sender) {
    EXPECT_OK(gpuwire_post(first.group, rank.stream));
    EXPECT_OK(gpuwire_post(second.group, rank.stream));
    sleep_for(0.1);
    const SlowLink black_hole(INFINITY);
    EXPECT_OK(gpuwire_abort(fixture.comm, "with exchanges queued"));
    sleep_for(0.7);
    rank.mark(Mark::fault);
    for (const double end = now() + 0.3; now() < end;) gpuwire_drain(fixture.comm, 0.01);
  } else {
    rank.await(Mark::fault);
    if (first.group.post_and_wait(rank.stream) == GPUWIRE_OK) first.expect_arrived(1);
  }
  EXPECT(fixture.await_failure() != GPUWIRE_OK, "the abort went unnoticed");
  fixture.end();
}

} // namespace

void plan_links(Plan &plan) {
  if (!plan.options.setup.several_hosts()) return;
  const auto add_outage = [&](const char *name, Outage::Kind kind, Activity activity) {
    plan.add(text("link/outage/", name), [=](Rank &rank) { outage_inside_timeout(rank, kind, activity); })
        .with_reports(0);
  };
  add_outage("silent/idle", Outage::Kind::silent, Activity::idle);
  add_outage("silent/exchanging", Outage::Kind::silent, Activity::exchanging);
  add_outage("unreachable/idle", Outage::Kind::unreachable, Activity::idle);
  add_outage("unreachable/exchanging", Outage::Kind::unreachable, Activity::exchanging);
  plan.add("link/keep-alives-lost", keep_alives_are_lost).with_reports(0);

  const std::pair<const char *, Activity> activities[] = {{"idle", Activity::idle},
                                                          {"exchanging", Activity::exchanging},
                                                          {"in-commit", Activity::committing},
                                                          {"in-reductions", Activity::reducing}};
  for (const auto &[name, kind] : activities) {
    plan.add(text("link/reset/", name), [activity = kind](Rank &rank) { breaks_during(rank, activity); })
        .with_reports(0);
  }
  for (const int resetting_rank : {0, 1}) {
    for (int sends = 0; sends < 3; ++sends) {
      plan.add(text("link/reset/in-destroy/", resetting_rank ? "peer" : "leaver", "-send-", sends + 1),
               [=](Rank &rank) { reset_in_destroy(rank, resetting_rank, sends); })
          .with_ranks(2)
          .with_reports(0);
    }
  }
  plan.add("link/reset/then-killed", killed_after_reset);
  for (const bool committed : {false, true}) {
    plan.add(text("link/broken-under-lease", committed ? "/committed" : ""),
             [=](Rank &rank) { abort_behind_broken_link(rank, committed); })
        .with_ranks(2);
  }
  if (plan.options.setup.mpi() && !plan.options.needs_caller()) {
    plan.add("link/silent-with-exchanges-queued", abort_with_exchanges_queued).with_ranks(2);
  }
}

} // namespace suite
