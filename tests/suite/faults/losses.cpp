// Ranks that die, exit or abort. The timeout is long: the others must hear of it, not time out.
#include "../harness/distribution.hpp"
#include "../harness/every_operation.hpp"
#include "../harness/reduction.hpp"
#include "../parts.hpp"
#include "fixture.hpp"
#include "slow_link.hpp"

#include <cmath>
#include <cstdlib>

namespace suite {
namespace {

/// Reasons are text, whatever they look like.
constexpr char reason[] = "negative density in cell %s%n {0} \xC3\xA9";

enum class Loss { killed, exits, aborts };

/// Bytes that are still on their way when the loss comes. Through MPI three of its 4 MiB packets do that, and a rank
/// that drains needs seconds to take in hundreds of MiB.
size_t long_transfer(const Rank &rank, size_t bytes) {
  return rank.setup.mpi() && rank.setup.host() ? 12 * MiB : rank.device.scaled(bytes);
}

/// Returns only after an abort.
void inject(Fixture &fixture, Loss loss) {
  Rank &rank = fixture.rank;
  rank.mark(Mark::fault);
  if (loss == Loss::killed) rank.die_by_sigkill();
  if (loss == Loss::exits) {
    rank.announce_exit(0);
    std::exit(0);
  }
  EXPECT_OK(gpuwire_abort(fixture.comm, reason));
}

Verdict verdict_on(const Fixture &fixture, Loss loss) {
  if (fixture.is_victim) return {GPUWIRE_ERR_ABORTED, fixture.victim, {reason}};
  Verdict verdict = fixture.lost(fixture.victim);
  if (loss == Loss::aborts) verdict.mentions.push_back(reason);
  return verdict;
}

void before_posting(Rank &rank, Loss loss, bool committed) {
  Fixture fixture(rank, long_timeout);
  const Transfer ring(rank, fixture.comm, 64 * KiB);
  ring.group.commit_if(committed);
  ring.run(0);
  rank.barrier();
  if (fixture.is_victim) {
    sleep_for(0.1);
    inject(fixture, loss);
  }
  fixture.expect(Fixture::until_failure(ring, 1), verdict_on(fixture, loss), one_second);
  fixture.end();
  ring.expect_guards();
}

void in_mid_transfer(Rank &rank, Loss loss, bool committed) {
  Fixture fixture(rank, long_timeout);
  const Transfer ring(rank, fixture.comm, long_transfer(rank, 48 * MiB));
  ring.group.commit_if(committed);
  ring.out.fill_now(ring.key_out(0));
  rank.barrier();
  for (int post = 0; post < 16; ++post) EXPECT_OK(gpuwire_post(ring.group, rank.stream));
  rank.barrier();
  if (fixture.is_victim) inject(fixture, loss);
  gpuwire_status status = ring.finish(0);
  if (status == GPUWIRE_OK) status = Fixture::until_failure(ring, 1);
  fixture.expect(status, verdict_on(fixture, loss), one_second);
  fixture.end();
  ring.expect_guards();
}

void while_all_are_idle(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  rank.barrier();
  if (fixture.is_victim) inject(fixture, Loss::killed);
  fixture.expect(fixture.await_failure(), fixture.lost(fixture.victim), one_second);
  fixture.end();
}

// All ranks reduce without a pause, and the loss comes from another thread, so it falls inside a reduction.
void during_reductions(Rank &rank, Loss loss, Reduction reduction) {
  Fixture fixture(rank, long_timeout);
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  Reducer reducer(rank, fixture.comm, reduction);
  EXPECT_OK(reducer.attempt(0));
  const Buffer &output = reducer.output();
  const std::vector<uint8_t> right = reducer.read(output);
  rank.barrier();

  std::thread injector([&] {
    sleep_for(0.05);
    if (fixture.is_victim) inject(fixture, loss);
  });
  gpuwire_status status = GPUWIRE_OK;
  while (status == GPUWIRE_OK) {
    output.fill_now(Buffer::untouched);
    status = reducer.post_and_wait();
    if (status == GPUWIRE_OK) EXPECT(reducer.read(output) == right, "a wrong sum came with OK");
  }
  injector.join();
  fixture.expect(status, verdict_on(fixture, loss), one_second);
  fixture.end();
  output.expect_guards();
}

// As `during_reductions`, where each OK is checked against the operation's model.
void during_operations(Rank &rank, Loss loss, const NamedOperation &named) {
  Fixture fixture(rank, long_timeout);
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  const std::unique_ptr<Operation> operation = named.make(rank, fixture.comm, 20000);
  operation->run(0);
  rank.barrier();

  std::thread injector([&] {
    sleep_for(0.03);
    if (fixture.is_victim) inject(fixture, loss);
  });
  gpuwire_status status = GPUWIRE_OK;
  for (int round = 1; status == GPUWIRE_OK; ++round) status = operation->attempt(round);
  injector.join();
  fixture.expect(status, verdict_on(fixture, loss), one_second);
  fixture.end();
  operation->expect_guards();
}

// NCCL's aborted kernel skips its copies and still signals the receiver.
void abort_before_late_receive(Rank &rank, bool committed, double link_delay) {
  Fixture fixture(rank, long_timeout);
  const int receiver = (fixture.victim + 1) % rank.size;
  const Transfer huge = one_way(rank, fixture.comm, fixture.victim, receiver, long_transfer(rank, 256 * MiB));
  huge.group.commit_if(committed);
  rank.barrier();
  std::optional<SlowLink> slow;
  if (link_delay > 0) slow.emplace(link_delay);

  gpuwire_status status = GPUWIRE_OK;
  if (fixture.is_victim) {
    EXPECT_OK(huge.start(0));
    sleep_for(0.1);
    inject(fixture, Loss::aborts);
    status = TRACED(gpuwire_wait(huge.group));
  } else if (rank.index == receiver) {
    rank.await(Mark::fault);
    // On a slow link: after the sender has stopped waiting for an answer, and before its notice arrives.
    sleep_for(slow ? 0.7 : 0.01);
    status = huge.group.post_and_wait(rank.stream);
    // MPI goes on sending what it has been given.
    if (status == GPUWIRE_OK && rank.setup.mpi()) {
      huge.expect_arrived(0);
      status = fixture.await_failure();
    }
  } else {
    status = fixture.await_failure();
  }
  Verdict verdict = verdict_on(fixture, Loss::aborts);
  if (slow && !fixture.is_victim) verdict.mentions = {text("rank ", fixture.victim)};
  // Over its own sockets NCCL sees the break at once, and the notice is too late to explain it.
  if (slow && rank.setup.nccl_network && gpuwire_culprit(fixture.comm) == -1) {
    verdict = {GPUWIRE_ERR_PEER, -1, {"NCCL"}};
  }
  fixture.expect(status, verdict, link_delay + one_second);
  rank.barrier();
  if (slow && fixture.is_victim) EXPECT(slow->delayed_bytes() > 0, "the monitor thread's send() was not intercepted");
  slow.reset();
  fixture.end();
  huge.expect_guards();
}

void abort_from_second_thread(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  const Transfer stuck(rank, fixture.comm, {}, fixture.is_victim ? End{rank.left, KiB} : End{});
  rank.barrier();
  gpuwire_status status = GPUWIRE_OK;
  if (fixture.is_victim) {
    std::thread aborter([&] {
      sleep_for(0.2);
      EXPECT_OK(gpuwire_check(fixture.comm));
      EXPECT(!report_of(fixture.comm).empty(), "a live communicator has no report");
      const double started = now();
      inject(fixture, Loss::aborts);
      rank.expect_within("abort returned", started, 0.010);
      EXPECT_OK(gpuwire_abort(fixture.comm, "the first reason stands"));
      EXPECT_OK(gpuwire_abort(fixture.comm, nullptr));
    });
    status = stuck.attempt(0);
    aborter.join();
  } else {
    status = fixture.await_failure();
  }
  fixture.expect(status, verdict_on(fixture, Loss::aborts), one_second);
  fixture.end();
}

// As a launcher does, when it cleans up after an error stop. The second to go has the lower rank.
void exit_then_kill(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  const int first = rank.size - 1, second = first - 1;
  rank.barrier();
  if (rank.index == first) inject(fixture, Loss::exits);
  if (rank.index == second) {
    rank.await_end_of(first);
    rank.die_by_sigkill();
  }
  fixture.expect(fixture.await_failure(), fixture.lost(first), one_second);
  fixture.end();
}

// Both die while the job is stopped, so no survivor can have seen one go first. Each survivor is a neighbour of both.
void killed_together(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  rank.barrier();
  if (rank.index == 0) rank.suspend_job(0.01, {1, 3});
  const gpuwire_status status = fixture.await_failure();
  EXPECT(rank.resumed_at() > 0, "the communicator failed before the fault");
  rank.expect_within("noticed", rank.resumed_at(), one_second);
  fixture.expect_untimed(status, {GPUWIRE_ERR_PEER, -1, {"cannot be told", "rank 1|ranks 1", "rank 3|and 3|, 3"}});
  fixture.end();
}

// The abort frees the root's stream, which packs the second broadcast over the first. Rank 1 gets the bytes through
// rank 0, and so has no word from the root at all.
void abort_behind_a_relay(Rank &rank, Distribution::Call call) {
  constexpr int root = 2;
  Fixture fixture(rank, long_timeout);
  const Distribution what{call, 512 * KiB, false, root};
  Distributor first(rank, fixture.comm, what), second(rank, fixture.comm, what);
  first.run(0);
  second.run(0);
  first.prepare(1);
  second.prepare(2);
  rank.barrier();
  std::optional<SlowLink> slow;
  if (rank.index == root) {
    slow.emplace(INFINITY);
    for (Distributor *queued : {&first, &second}) EXPECT_OK(queued->post());
    sleep_for(0.1);
    EXPECT_OK(gpuwire_abort(fixture.comm, reason));
    sleep_for(0.9);
    rank.mark(Mark::fault);
    for (const double end = now() + 0.5; now() < end;) gpuwire_drain(fixture.comm, 0.01);
    slow.reset();
  } else {
    rank.await(Mark::fault);
    if (first.post_and_wait() == GPUWIRE_OK) first.expect_result(1);
  }
  EXPECT(fixture.await_failure() != GPUWIRE_OK, "the abort went unnoticed");
  fixture.end();
}

} // namespace

void plan_losses(Plan &plan) {
  const std::pair<const char *, Loss> losses[] = {
      {"killed", Loss::killed}, {"exits", Loss::exits}, {"aborts", Loss::aborts}};
  for (const auto &[name, kind] : losses) {
    const Loss loss = kind;
    const bool committed = loss == Loss::killed;
    plan.add(text("loss/", name, "/before-posting"), [=](Rank &rank) { before_posting(rank, loss, !committed); })
        .with_reports(1);
    plan.add(text("loss/", name, "/mid-transfer"), [=](Rank &rank) { in_mid_transfer(rank, loss, committed); });
  }
  plan.add("loss/killed/all-idle", while_all_are_idle).with_reports(1);
  plan.add("loss/killed/after-an-exit", exit_then_kill).with_at_least(3);
  plan.add("loss/killed/two-together", killed_together).with_ranks(4);
  plan.add("loss/killed/in-reduction", [](Rank &rank) { during_reductions(rank, Loss::killed, {MiB / 2}); });
  plan.add("loss/aborts/in-reduction", [](Rank &rank) { during_reductions(rank, Loss::aborts, {MiB / 2}); });
  plan.add("loss/aborts/in-host-reduction", [](Rank &rank) {
    during_reductions(rank, Loss::aborts, {3, GPUWIRE_INT64, GPUWIRE_SUM, true});
  });
  int turn = 0;
  for (const NamedOperation &named : every_operation()) {
    // A death means new processes, so the quick form has few.
    const Loss quick_loss = turn++ % 8 == 1 ? Loss::killed : Loss::aborts;
    for (const Loss loss : {Loss::killed, Loss::aborts}) {
      if (plan.options.quick && loss != quick_loss) continue;
      plan.add(text("loss/", loss == Loss::killed ? "killed" : "aborts", "/in-", named.name),
               [=](Rank &rank) { during_operations(rank, loss, named); });
    }
  }
  for (const auto call : {Distribution::broadcast, Distribution::allgather}) {
    if (!plan.options.setup.gpu() || !plan.options.setup.several_hosts() || plan.options.needs_caller()) break;
    plan.add(text("loss/aborts/behind-a-relay/", distribution_names[call]),
             [=](Rank &rank) { abort_behind_a_relay(rank, call); })
        .with_ranks(3);
  }
  plan.add("loss/aborts/from-second-thread", abort_from_second_thread);
  for (const bool committed : {false, true}) {
    const std::string name = committed ? "loss/aborts/late-receiver/committed" : "loss/aborts/late-receiver";
    plan.add(name, [=](Rank &rank) { abort_before_late_receive(rank, committed, 0); });
    if (!plan.options.setup.several_hosts()) continue;
    plan.add(name + "/slow-link", [=](Rank &rank) { abort_before_late_receive(rank, committed, 2); }).with_ranks(2);
  }
}

} // namespace suite
