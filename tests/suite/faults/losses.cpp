// Ranks that die, exit or abort. The timeout is long: the others must hear of it, not time out.
#include "../harness/reduction.hpp"
#include "../parts.hpp"
#include "scene.hpp"
#include "slow_link.hpp"

#include <cstdlib>

namespace suite {
namespace {

/// Reasons are text, whatever they look like.
constexpr char reason[] = "negative density in cell %s%n {0} \xC3\xA9";

enum class Loss { killed, exits, aborts };

/// Returns only after an abort.
void suffer(Scene &scene, Loss loss) {
  Rank &rank = scene.rank;
  rank.mark(Mark::fault);
  if (loss == Loss::killed) rank.die_by_sigkill();
  if (loss == Loss::exits) {
    rank.announce_exit(0);
    std::exit(0);
  }
  EXPECT_OK(gpuwire_abort(scene.comm, reason));
}

Verdict verdict_on(const Scene &scene, Loss loss) {
  if (scene.is_victim) return {GPUWIRE_ERR_ABORTED, scene.victim, {reason}};
  Verdict verdict = scene.lost(scene.victim);
  if (loss == Loss::aborts) verdict.mentions.push_back(reason);
  return verdict;
}

void before_posting(Rank &rank, Loss loss, bool committed) {
  Scene scene(rank, long_timeout);
  const Transfer ring(rank, scene.comm, 64 * KiB);
  ring.group.commit_if(committed);
  ring.run(0);
  rank.barrier();
  if (scene.is_victim) {
    sleep_for(0.1);
    suffer(scene, loss);
  }
  scene.expect(Scene::until_failure(ring, 1), verdict_on(scene, loss), one_second);
  scene.end();
  ring.expect_guards();
}

void in_mid_transfer(Rank &rank, Loss loss, bool committed) {
  Scene scene(rank, long_timeout);
  const Transfer ring(rank, scene.comm, rank.device.scaled(48 * MiB));
  ring.group.commit_if(committed);
  ring.out.fill_now(ring.key_out(0));
  rank.barrier();
  for (int post = 0; post < 16; ++post) EXPECT_OK(gpuwire_post(ring.group, rank.stream));
  rank.barrier();
  if (scene.is_victim) suffer(scene, loss);
  gpuwire_status status = ring.finish(0);
  if (status == GPUWIRE_OK) status = Scene::until_failure(ring, 1);
  scene.expect(status, verdict_on(scene, loss), one_second);
  scene.end();
  ring.expect_guards();
}

void while_all_are_idle(Rank &rank) {
  Scene scene(rank, long_timeout);
  rank.barrier();
  if (scene.is_victim) suffer(scene, Loss::killed);
  scene.expect(scene.await_failure(), scene.lost(scene.victim), one_second);
  scene.end();
}

// All ranks reduce without a pause, and the loss comes from another thread, so it falls inside a reduction.
void during_reductions(Rank &rank, Loss loss, Reduction reduction) {
  Scene scene(rank, long_timeout);
  EXPECT_OK(gpuwire_warm_up_all(scene.comm));
  Reducer reducer(rank, scene.comm, reduction);
  EXPECT_OK(reducer.attempt(0));
  const Buffer &output = reducer.output();
  const std::vector<uint8_t> right = reducer.read(output);
  rank.barrier();

  std::thread saboteur([&] {
    sleep_for(0.05);
    if (scene.is_victim) suffer(scene, loss);
  });
  gpuwire_status status = GPUWIRE_OK;
  while (status == GPUWIRE_OK) {
    output.fill_now(Buffer::untouched);
    status = reducer.post_and_wait();
    if (status == GPUWIRE_OK) EXPECT(reducer.read(output) == right, "a wrong sum came with OK");
  }
  saboteur.join();
  scene.expect(status, verdict_on(scene, loss), one_second);
  scene.end();
  output.expect_guards();
}

// NCCL's aborted kernel skips its copies and still signals the receiver.
void abort_before_late_receive(Rank &rank, bool committed, double link_delay) {
  Scene scene(rank, long_timeout);
  const int receiver = (scene.victim + 1) % rank.size;
  const Transfer huge = one_way(rank, scene.comm, scene.victim, receiver, rank.device.scaled(256 * MiB));
  huge.group.commit_if(committed);
  rank.barrier();
  std::optional<SlowLink> slow;
  if (link_delay > 0) slow.emplace(link_delay);

  gpuwire_status status = GPUWIRE_OK;
  if (scene.is_victim) {
    EXPECT_OK(huge.post(0));
    sleep_for(0.1);
    suffer(scene, Loss::aborts);
    status = TRACED(gpuwire_wait(huge.group));
  } else if (rank.index == receiver) {
    rank.await(Mark::fault);
    // On a slow link: after the sender has stopped waiting for an answer, and before its notice arrives.
    sleep_for(slow ? 0.7 : 0.01);
    status = huge.group.post_and_wait(rank.stream);
  } else {
    status = scene.await_failure();
  }
  Verdict verdict = verdict_on(scene, Loss::aborts);
  if (slow && !scene.is_victim) verdict.mentions = {text("rank ", scene.victim)};
  // Over its own sockets NCCL sees the break at once, and the notice is too late to explain it.
  if (slow && rank.setup.nccl_network && gpuwire_culprit(scene.comm) == -1) verdict = {GPUWIRE_ERR_PEER, -1, {"NCCL"}};
  scene.expect(status, verdict, link_delay + one_second);
  rank.barrier();
  if (slow && scene.is_victim) EXPECT(slow->delayed_bytes() > 0, "the monitor thread's send() was not intercepted");
  slow.reset();
  scene.end();
  huge.expect_guards();
}

void abort_from_second_thread(Rank &rank) {
  Scene scene(rank, long_timeout);
  const Transfer stuck(rank, scene.comm, {}, scene.is_victim ? End{rank.left, KiB} : End{});
  rank.barrier();
  gpuwire_status status = GPUWIRE_OK;
  if (scene.is_victim) {
    std::thread aborter([&] {
      sleep_for(0.2);
      EXPECT_OK(gpuwire_check(scene.comm));
      EXPECT(!report_of(scene.comm).empty(), "a live communicator has no report");
      const double started = now();
      suffer(scene, Loss::aborts);
      rank.expect_within("abort returned", started, 0.010);
      EXPECT_OK(gpuwire_abort(scene.comm, "the first reason stands"));
      EXPECT_OK(gpuwire_abort(scene.comm, nullptr));
    });
    status = stuck.attempt(0);
    aborter.join();
  } else {
    status = scene.await_failure();
  }
  scene.expect(status, verdict_on(scene, Loss::aborts), one_second);
  scene.end();
}

// As a launcher does, when it cleans up after an error stop. The second to go has the lower rank.
void exit_then_kill(Rank &rank) {
  Scene scene(rank, long_timeout);
  const int first = rank.size - 1, second = first - 1;
  rank.barrier();
  if (rank.index == first) suffer(scene, Loss::exits);
  if (rank.index == second) {
    rank.await_end_of(first);
    rank.die_by_sigkill();
  }
  scene.expect(scene.await_failure(), scene.lost(first), one_second);
  scene.end();
}

// Both die while the job is stopped, so no survivor can have seen one go first. Each survivor is a neighbour of both.
void killed_together(Rank &rank) {
  Scene scene(rank, long_timeout);
  rank.barrier();
  if (rank.index == 0) rank.suspend_job(0.01, {1, 3});
  const gpuwire_status status = scene.await_failure();
  EXPECT(rank.resumed_at() > 0, "the communicator failed before the fault");
  rank.expect_within("noticed", rank.resumed_at(), one_second);
  scene.expect_untimed(status, {GPUWIRE_ERR_PEER, -1, {"cannot be told", "rank 1|ranks 1", "rank 3|and 3|, 3"}});
  scene.end();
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
  plan.add("loss/aborts/from-second-thread", abort_from_second_thread);
  for (const bool committed : {false, true}) {
    const std::string name = committed ? "loss/aborts/late-receiver/committed" : "loss/aborts/late-receiver";
    plan.add(name, [=](Rank &rank) { abort_before_late_receive(rank, committed, 0); });
    if (!plan.options.setup.distinct_hosts) continue;
    plan.add(name + "/slow-link", [=](Rank &rank) { abort_before_late_receive(rank, committed, 2); }).with_ranks(2);
  }
}

} // namespace suite
