// Faults while the application replays its own graphs, and is in no call of the library's.
#include "../harness/graph.hpp"
#include "../harness/reduction.hpp"
#include "../parts.hpp"
#include "fixture.hpp"

#include <tuple>

namespace suite {
namespace {

enum class Fault { killed, aborts, stops, once_too_often, other_graph, posts_instead };
/// Where the application is when the fault strikes.
enum class BlockedIn { in_synchronize, in_launch };

constexpr int steps_in_graph = 3, healthy_launches = 2;
constexpr char reason[] = "the residual is NaN";

Verdict verdict_on_replays(const Fixture &fixture, Fault fault) {
  const std::string victim = text("rank ", fixture.victim);
  switch (fault) {
  case Fault::aborts:
    if (fixture.is_victim) return {GPUWIRE_ERR_ABORTED, fixture.victim, {reason}};
    [[fallthrough]];
  case Fault::killed: return fixture.lost(fixture.victim);
  case Fault::stops: return {GPUWIRE_ERR_TIMEOUT, fixture.victim, {victim, "has stopped"}};
  case Fault::once_too_often: return {GPUWIRE_ERR_TIMEOUT, fixture.victim, {victim, "replays too often"}};
  case Fault::other_graph: return {GPUWIRE_ERR_MISMATCH, fixture.victim, {victim, "replayed exchange", "odd one out"}};
  case Fault::posts_instead: break;
  }
  return {};
}

void during_replays(Rank &rank, Fault fault, BlockedIn blocked) {
  const bool is_timed_out = fault == Fault::stops || fault == Fault::once_too_often || fault == Fault::posts_instead;
  Fixture fixture(rank, is_timed_out ? rank.options.timeout : long_timeout);
  Relay relay(rank, fixture.comm, 500), other(rank, fixture.comm, 300);
  const auto steps_of = [&](const Relay &which) {
    return [&] {
      for (int step = 0; step < steps_in_graph; ++step) which.step(rank.stream);
    };
  };
  const Graph graph(rank.stream, steps_of(relay)), other_graph(rank.stream, steps_of(other));
  for (int launch = 0; launch < healthy_launches; ++launch) graph.launch(rank.stream);
  relay.advance(healthy_launches * steps_in_graph);
  EXPECT_OK(relay.finish(rank.stream));
  fixture.begin();

  const bool replays = fixture.is_victim == (fault == Fault::once_too_often);
  if (fixture.is_victim && fault == Fault::killed) rank.die_by_sigkill();
  if (fixture.is_victim && fault == Fault::aborts) EXPECT_OK(gpuwire_abort(fixture.comm, reason));
  if (fixture.is_victim && fault == Fault::other_graph) other_graph.launch(rank.stream);
  // Its exchange has the very messages that the others replay.
  if (fixture.is_victim && fault == Fault::posts_instead) std::ignore = gpuwire_post(relay.group, rank.stream);
  if (replays) graph.launch(rank.stream);
  // CUDA's queue fills, and then holds the launch. A stand-in's has no limit.
  const bool keeps_launching = replays && blocked == BlockedIn::in_launch;
  for (int launch = 0; keeps_launching && launch < 2000 && gpuwire_culprit(fixture.comm) < 0; ++launch) {
    graph.launch(rank.stream);
  }
  const double limit = (is_timed_out ? fixture.timeout : 0) + one_second;
  if (keeps_launching) rank.expect_within("launch free", rank.await(Mark::fault), limit + one_second);
  else rank.device.synchronize(rank.stream);
  if (!keeps_launching) rank.expect_within("stream free", rank.await(Mark::fault), limit + one_second);

  // Each step has a sum, so no rank that has launched anything can have its result.
  const bool has_launched = replays || (fixture.is_victim && fault >= Fault::other_graph);
  const gpuwire_status status = has_launched ? gpuwire_wait_stream(fixture.comm, rank.stream) : fixture.await_failure();
  EXPECT(status != GPUWIRE_OK, "OK, though a rank is out of step");
  // An end of a mismatch names the other end, which may be either neighbour.
  if (fault == Fault::posts_instead || (fault == Fault::other_graph && fixture.is_victim)) {
    EXPECT(status == GPUWIRE_ERR_TIMEOUT || status == GPUWIRE_ERR_MISMATCH, "the status is ", status);
    expect_mention(report_of(fixture.comm), text("rank ", fixture.victim));
  } else {
    fixture.expect_untimed(status, verdict_on_replays(fixture, fault));
  }
  rank.device.synchronize(rank.stream);
  fixture.end();
  graph.launch(rank.stream);
  rank.device.synchronize(rank.stream);
  relay.expect_guards();
}

void leaves_while_others_replay(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  Relay relay(rank, fixture.comm, 500);
  const Graph graph(rank.stream, [&] { relay.step(rank.stream); });
  graph.launch(rank.stream);
  relay.advance(1);
  EXPECT_OK(relay.finish(rank.stream));
  rank.barrier();
  if (fixture.is_victim) fixture.comm.destroy();
  rank.barrier();
  if (fixture.is_victim) return;
  rank.mark(Mark::fault);
  graph.launch(rank.stream);
  rank.device.synchronize(rank.stream);
  fixture.expect(gpuwire_wait_stream(fixture.comm, rank.stream), {GPUWIRE_ERR_PEER, fixture.victim}, 2 * one_second);
}

// Its kernels no longer wait for anything, so what they pass on is wrong.
void replays_after_leaving(Rank &rank, size_t elements) {
  Fixture fixture(rank, long_timeout);
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  Reducer reducer(rank, fixture.comm, {elements});
  const Graph graph(rank.stream, [&] { EXPECT_OK(reducer.post(rank.stream)); });
  if (fixture.is_victim) fixture.comm.destroy();
  reducer.prepare(0);
  rank.barrier();
  if (!fixture.is_victim) sleep_for(0.1);
  graph.launch(rank.stream);
  rank.device.synchronize(rank.stream);
  if (!fixture.is_victim && gpuwire_check(fixture.comm) == GPUWIRE_OK) reducer.expect_result(0);
  if (!fixture.is_victim) EXPECT_STATUS(fixture.await_failure(), GPUWIRE_ERR_PEER);
}

// The watchdog times each replayed operation, and not the graph, or the work between them.
void long_graph_is_no_fault(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  Relay relay(rank, fixture.comm, 500);
  const Graph graph(rank.stream, [&] {
    // On a shared GPU the ranks' kernels take turns.
    rank.device.spin(fixture.timeout / 8, rank.stream);
    relay.step(rank.stream);
  });
  fixture.arm();
  for (int launch = 0; launch < 12; ++launch) graph.launch(rank.stream);
  relay.advance(12);
  rank.device.synchronize(rank.stream);
  EXPECT_OK(relay.finish(rank.stream));
  fixture.end_healthy();
}

// A rank that has not captured would take a replay's bytes for those of a post, if nothing stopped it.
void one_rank_does_not_capture(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer ring(rank, fixture.comm, 20 * KiB);
  ring.group.commit_if(true);
  ring.run(0);
  fixture.begin();
  gpuwire_status status = GPUWIRE_OK;
  if (fixture.is_victim) {
    status = ring.attempt(1);
  } else {
    ring.out.fill_now(ring.key_out(2));
    const Graph graph(rank.stream, [&] { status = gpuwire_post(ring.group, rank.stream); });
    graph.launch(rank.stream);
    rank.device.synchronize(rank.stream);
    status = fixture.await_failure();
  }
  EXPECT(status == GPUWIRE_ERR_TIMEOUT || status == GPUWIRE_ERR_MISMATCH, "the status is ", status);
  fixture.end();
}

} // namespace

void plan_graph_faults(Plan &plan) {
  if (refuses_graphs(plan.options.setup)) return;
  const std::pair<const char *, Fault> faults[] = {{"killed", Fault::killed},
                                                   {"aborts", Fault::aborts},
                                                   {"stops", Fault::stops},
                                                   {"once-too-often", Fault::once_too_often},
                                                   {"other-graph", Fault::other_graph},
                                                   {"posts-instead", Fault::posts_instead}};
  for (const auto &[name, kind] : faults) {
    for (const BlockedIn blocked : {BlockedIn::in_synchronize, BlockedIn::in_launch}) {
      if (blocked == BlockedIn::in_launch && plan.options.quick && kind != Fault::stops) continue;
      plan.add(text("graphs/", name, blocked == BlockedIn::in_launch ? "/in-launch" : "/in-synchronize"),
               [=, fault = kind](Rank &rank) { during_replays(rank, fault, blocked); })
          .with_at_least(3);
    }
  }
  plan.add("graphs/leaves", leaves_while_others_replay).with_at_least(3);
  plan.add("graphs/replays-after-leaving/small", [](Rank &rank) { replays_after_leaving(rank, 8); });
  if (!plan.options.setup.nccl()) {
    plan.add("graphs/replays-after-leaving/large", [](Rank &rank) { replays_after_leaving(rank, 2000); }).with_at_least(8);
  }
  plan.add("graphs/not-captured-everywhere", one_rank_does_not_capture);
  plan.add("graphs/long-graph", long_graph_is_no_fault).with_reports(0);
}

} // namespace suite
