// Reports speak in the application's own names and steps, and give the usual cause of everyday slips.
#include "../harness/reduction.hpp"
#include "../parts.hpp"
#include "fixture.hpp"

#include <cmath>
#include <cstring>

namespace suite {
namespace {

constexpr int first_world_rank = 700;
/// Names are text, whatever they look like.
constexpr char odd_name[] = "density %s%n \xC3\xA9";

std::string headline_of(const gpuwire_comm *comm) { return split(report_of(comm), '\n').front(); }

// Two exchanges a step, so that neither count can pass for the other.
void names_in_a_timeout(Rank &rank) {
  Creation creation = rank.creation();
  creation.config.world_rank_plus_one = first_world_rank + rank.index + 1;
  Fixture fixture(rank, rank.options.timeout, creation);
  const Transfer velocity(rank, fixture.comm, KiB), density(rank, fixture.comm, KiB);
  EXPECT_OK(gpuwire_set_name(fixture.comm, "ocean"));
  EXPECT_OK(gpuwire_group_set_name(velocity.group, "velocity"));
  EXPECT_OK(gpuwire_group_set_name(density.group, odd_name));
  EXPECT_OK(gpuwire_group_commit(density.group));
  for (int step = 48; step <= 50; ++step) {
    EXPECT_OK(gpuwire_set_step(fixture.comm, step));
    velocity.run(step);
    if (step < 50) density.run(step);
  }

  Verdict verdict = fixture.timed_out_on(fixture.victim);
  verdict.mentions.insert(verdict.mentions.end(),
                          {text("world rank ", first_world_rank + fixture.victim), "5 (\"velocity\", step 50)",
                           "gpuwire_expect_delay", "GPUWIRE_TIMEOUT_S"});
  const bool needs_victim = rank.left == fixture.victim;
  fixture.begin();
  gpuwire_status status = fixture.is_victim ? GPUWIRE_OK : density.attempt(50);
  if (status == GPUWIRE_OK) status = fixture.await_failure();
  fixture.expect(status, verdict, fixture.timeout + one_second);
  const std::string headline = headline_of(fixture.comm);
  expect_mention(headline, text(" in \"ocean\" (world rank ", first_world_rank + rank.index, ")"));
  if (needs_victim) expect_mention(headline, text("exchange 6 (\"", odd_name, "\", step 50)"));
  fixture.end();
}

// The sender's older exchange is still unfinished, since the rank on its left never posts.
void mismatch_behind_another_exchange(Rank &rank) {
  constexpr int sender = 1, receiver = 2;
  Fixture fixture(rank, long_timeout);
  const Transfer older(rank, fixture.comm, {}, rank.index == sender ? End{0, KiB} : End{});
  const Transfer wrong = one_way(rank, fixture.comm, sender, receiver, rank.index == sender ? 100 : 200);
  EXPECT_OK(gpuwire_group_set_name(older.group, "older"));
  EXPECT_OK(gpuwire_group_set_name(wrong.group, "wrong"));
  EXPECT_OK(gpuwire_barrier(fixture.comm));
  fixture.begin();
  if (rank.index == sender) EXPECT_OK(older.start(0));
  gpuwire_status status = rank.index == sender || rank.index == receiver ? wrong.attempt(0) : GPUWIRE_OK;
  if (status == GPUWIRE_OK) status = fixture.await_failure();
  fixture.expect(status, {GPUWIRE_ERR_MISMATCH, rank.index == sender ? receiver : sender}, one_second);
  const int count = rank.index == receiver ? 1 : 2;
  expect_mention(headline_of(fixture.comm), text("mismatch in exchange ", count, " (\"wrong\")"));
  fixture.end();
}

// The victim has its own idea of a halo's size, in both directions. Its neighbours agree with everyone else.
void odd_one_out(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const size_t bytes = fixture.is_victim ? 2 * KiB : KiB;
  const Transfer halo(rank, fixture.comm, bytes);
  const Buffer to_left(rank.device, bytes), from_right(rank.device, bytes);
  halo.group.send(to_left, rank.left);
  halo.group.receive(from_right, rank.right);
  const bool is_neighbour = rank.left == fixture.victim || rank.right == fixture.victim;
  fixture.begin();
  gpuwire_status status = halo.group.post_and_wait(rank.stream);
  if (status == GPUWIRE_OK) status = fixture.await_failure();
  // The two ends name each other, and which neighbour is the victim's other end is a matter of timing.
  Verdict verdict{GPUWIRE_ERR_MISMATCH, fixture.is_victim ? any_rank : fixture.victim};
  if (!is_neighbour && !fixture.is_victim) verdict.mentions = {text("rank ", fixture.victim, " is the odd one out")};
  fixture.expect(status, verdict, fixture.timeout + one_second);
  fixture.end();
}

// Rank 1 lists rank 3 where its right neighbour belongs, in a chain of halos that each rank has in one group.
void wrong_peer(Rank &rank, bool commits) {
  Fixture fixture(rank, rank.options.timeout);
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  const int left = rank.index > 0 ? rank.left : GPUWIRE_NO_PEER;
  const int right = rank.index == 1 ? 3 : rank.index < rank.size - 1 ? rank.right : GPUWIRE_NO_PEER;
  const Transfer halo(rank, fixture.comm, {right, KiB}, {right, KiB});
  const Buffer to_left(rank.device, KiB), from_left(rank.device, KiB);
  halo.group.send(to_left, left);
  halo.group.receive(from_left, left);
  fixture.begin();
  gpuwire_status status = commits ? TRACED(gpuwire_group_commit(halo.group)) : GPUWIRE_OK;
  while (status == GPUWIRE_OK) status = halo.group.post_and_wait(rank.stream);
  const int culprit = gpuwire_culprit(fixture.comm);
  EXPECT(culprit == 1 || culprit == -1, "rank ", culprit, " is blamed: ", report_of(fixture.comm));
  fixture.expect(status, {GPUWIRE_ERR_TIMEOUT, culprit, {"does not list it", "lists a wrong peer"}},
                 fixture.timeout + one_second);
  EXPECT(report_of(fixture.comm).find("in one group") == std::string::npos, "the advice does not fit");
  const std::string report = report_of(fixture.comm);
  EXPECT(report.find("warm-up 2:") == report.rfind("warm-up 2:"), "a call is listed twice: ", report);
  fixture.end();
}

// Rank 1 lists rank 3, which has gone on to a barrier.
void wrong_peer_then_reduction(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  const Transfer stray(rank, fixture.comm, rank.index == 1 ? End{3, KiB} : End{}, rank.index == 1 ? End{3, KiB} : End{});
  Transfer(rank, fixture.comm, KiB).run(0);
  fixture.begin();
  gpuwire_status status = rank.index == 1 ? stray.attempt(1) : gpuwire_barrier(fixture.comm);
  if (status == GPUWIRE_OK) status = fixture.await_failure();
  fixture.expect(status, {GPUWIRE_ERR_MISMATCH, rank.index == 1 ? 3 : 1, {"never listed rank 1"}}, one_second);
  fixture.end();
}

// Rank 0 has made more exchanges than rank 2, none of them with it. That is no sign of a wrong peer.
void slow_at_first_contact(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout, rank.creation(), Fixture::Links::unconnected);
  const End other = rank.index < 2 ? End{1 - rank.index, KiB} : End{}, first = rank.index == 2 ? End{0, KiB} : End{};
  const Transfer pair(rank, fixture.comm, other, other), late(rank, fixture.comm, first, first);
  for (int round = 0; round < 5 && rank.index < 2; ++round) pair.run(round);
  Verdict verdict = fixture.timed_out_on(0);
  verdict.mentions.push_back("gpuwire_expect_delay");
  fixture.begin();
  fixture.expect(rank.index == 2 ? late.attempt(0) : fixture.await_failure(), verdict, fixture.timeout + one_second);
  fixture.end();
}

// Rank 2 kills the first communicator. For that, rank 0 exits, or posts no more on the second.
void failure_reaches_second_communicator(Rank &rank, bool exits) {
  Fixture first(rank, long_timeout), second(rank, exits ? long_timeout : rank.options.timeout);
  const Transfer stuck(rank, second.comm, {}, rank.index == 1 ? End{0, KiB} : End{});
  second.begin();
  if (rank.index == 2) EXPECT_OK(gpuwire_abort(first.comm, "on purpose"));
  EXPECT(first.await_failure() != GPUWIRE_OK, "the abort went unnoticed");
  if (exits && rank.index == 0) {
    EXPECT_OK(gpuwire_await_report());
    rank.announce_exit(0);
    std::exit(0);
  }
  second.expect(rank.index == 1 ? stuck.attempt(0) : second.await_failure(),
                {exits ? GPUWIRE_ERR_PEER : GPUWIRE_ERR_TIMEOUT, 2, {"after a failure on another communicator"}},
                rank.patience());
  first.end();
  second.end();
}

void messages_added_again(Rank &rank) {
  const Transfer ring(rank, rank.comm(), KiB);
  EXPECT_OK(gpuwire_group_set_name(ring.group, "halo"));
  ring.run(0);
  ring.group.send(ring.out, rank.right);
  ring.group.receive(ring.in, rank.left);
  EXPECT_REFUSED(gpuwire_post(ring.group, rank.stream), "gpuwire_group_clear");
  expect_mention(gpuwire_last_error(), "group \"halo\"");

  // An overlap in a group that has been cleared has another cause.
  EXPECT_OK(gpuwire_group_clear(ring.group));
  for (int twice = 0; twice < 2; ++twice) ring.group.receive(ring.in, rank.left);
  EXPECT_REFUSED(gpuwire_post(ring.group, rank.stream), "group \"halo\"");
  EXPECT(!std::strstr(gpuwire_last_error(), "gpuwire_group_clear"), gpuwire_last_error());
}

// Sends may overlap, so nothing is refused here.
void sender_does_not_clear(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const int receiver = (fixture.victim + 1) % rank.size;
  const Transfer transfer = one_way(rank, fixture.comm, fixture.victim, receiver, KiB);
  transfer.run(0);
  if (fixture.is_victim) transfer.group.send(transfer.out, receiver);
  fixture.begin();
  gpuwire_status status = transfer.group.post_and_wait(rank.stream);
  if (status == GPUWIRE_OK) status = fixture.await_failure();
  fixture.expect(status,
                 {GPUWIRE_ERR_MISMATCH, fixture.is_victim ? receiver : fixture.victim,
                  {text("rank ", fixture.victim, "'s group still holds"), "gpuwire_group_clear"}},
                 fixture.timeout + one_second);
  fixture.end();
}

void fault_in_own_kernel(Rank &rank) {
  if (rank.device.is_stand_in()) throw Skip{"a stand-in runs kernels on the CPU"};
  Fixture fixture(rank, long_timeout);
  const Transfer ring(rank, fixture.comm, KiB);
  ring.run(0);
  rank.barrier();
  if (fixture.is_victim) {
    rank.mark(Mark::fault);
    rank.device.fill(reinterpret_cast<void *>(KiB), KiB, 0, rank.stream);
  }
  gpuwire_status status = GPUWIRE_OK;
  while (status == GPUWIRE_OK) status = ring.group.post_and_wait(rank.stream);
  fixture.expect(status,
                 {fixture.is_victim ? GPUWIRE_ERR_CUDA : GPUWIRE_ERR_PEER, fixture.victim, {"own earlier kernels"}},
                 rank.patience());
  // Its context is of no more use, even to free the buffers.
  rank.await(Mark::noticed, rank.size);
  if (fixture.is_victim) rank.die_by_sigkill();
  fixture.end();
}

void posts_without_waits(Rank &rank, int posts, int waits_every, bool reduces = false) {
  Fixture fixture(rank, long_timeout);
  const Transfer ring(rank, fixture.comm, KiB);
  for (int post = 1; post <= posts; ++post) {
    EXPECT_OK(gpuwire_post(ring.group, rank.stream));
    double step = 1;
    if (reduces) EXPECT_OK(gpuwire_allreduce_host(fixture.comm, &step, &step, 1, GPUWIRE_FLOAT64, GPUWIRE_MIN));
    if (post % waits_every == 0) EXPECT_OK(gpuwire_wait_stream(fixture.comm, rank.stream));
  }
  fixture.end_healthy();
}

// The first reduction meets the failure, and the others a dead communicator.
void nan_after_failed_reduction(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  const double in[2] = {1, 2};
  double out[3] = {0, 0, 7};
  float in_place = 1;
  int32_t whole = 5;
  rank.barrier();
  if (fixture.is_victim) {
    sleep_for(0.05);
    EXPECT_OK(gpuwire_abort(fixture.comm, "on purpose"));
  }
  const gpuwire_status failed = fixture.is_victim ? GPUWIRE_ERR_ABORTED : GPUWIRE_ERR_PEER;
  EXPECT_STATUS(gpuwire_allreduce_host(fixture.comm, in, out, 2, GPUWIRE_FLOAT64, GPUWIRE_MIN), failed);
  EXPECT_STATUS(gpuwire_allreduce_host(fixture.comm, &in_place, &in_place, 1, GPUWIRE_FLOAT32, GPUWIRE_SUM), failed);
  EXPECT_STATUS(gpuwire_allreduce_host(fixture.comm, &whole, &whole, 1, GPUWIRE_INT32, GPUWIRE_SUM), failed);
  EXPECT(std::isnan(out[0]) && std::isnan(out[1]) && std::isnan(in_place), "a failed reduction left numbers");
  double sum = 3, value = 4;
  int64_t location = 6;
  EXPECT_STATUS(gpuwire_sum_exact_host(fixture.comm, in, 2, GPUWIRE_FLOAT64, &sum), failed);
  EXPECT_STATUS(gpuwire_allreduce_location_host(fixture.comm, &value, &location, GPUWIRE_MAX), failed);
  EXPECT(std::isnan(sum) && std::isnan(value), "a failed sum or location left a number");
  EXPECT(out[2] == 7 && location == 6 && whole == 5, "a failed reduction changed more than its floating-point results");
  EXPECT_OK(gpuwire_await_report());
  fixture.end();
}

// These meet the failure while they wait.
void nan_after_failed_sum(Rank &rank) {
  for (const bool locates : {false, true}) {
    Fixture fixture(rank, long_timeout);
    const float in = 1;
    double result = 2;
    int64_t location = 3;
    rank.barrier();
    if (fixture.is_victim) {
      sleep_for(0.05);
      EXPECT_OK(gpuwire_abort(fixture.comm, "on purpose"));
    }
    EXPECT_STATUS(locates ? gpuwire_allreduce_location_host(fixture.comm, &result, &location, GPUWIRE_MIN)
                          : gpuwire_sum_exact_host(fixture.comm, &in, 1, GPUWIRE_FLOAT32, &result),
                  fixture.is_victim ? GPUWIRE_ERR_ABORTED : GPUWIRE_ERR_PEER);
    EXPECT(std::isnan(result), "the failed call left ", result);
    fixture.end();
  }
}

void bad_labels(Rank &rank) {
  EXPECT_REFUSED(gpuwire_set_name(nullptr, "x"), "null|NULL");
  EXPECT_REFUSED(gpuwire_group_set_name(nullptr, "x"), "null|NULL");
  EXPECT_REFUSED(gpuwire_set_step(nullptr, 1), "null|NULL");
  EXPECT_REFUSED(gpuwire_expect_delay(nullptr, 1, "x"), "null|NULL");
  EXPECT_REFUSED(gpuwire_expect_delay(rank.comm(), -7, nullptr), "-7");
  EXPECT_REFUSED(gpuwire_expect_delay(rank.comm(), std::nan(""), nullptr), "NaN");
  EXPECT_STATUS(gpuwire_await_report(), GPUWIRE_ERR_ARGUMENT);
  expect_mention(gpuwire_last_error(), "NaN");

  EXPECT_OK(gpuwire_set_name(rank.comm(), ("a\nb" + std::string(MiB, 'c')).c_str()));
  const std::string report = report_of(rank.comm());
  expect_mention(report, "\"a\\nbccc");
  EXPECT(report.size() < 4 * KiB, "a long name is not cut");
  EXPECT_OK(gpuwire_set_name(rank.comm(), nullptr));
  EXPECT(report_of(rank.comm()).find("ccc") == std::string::npos, "the name stays");
}

} // namespace

void plan_reports(Plan &plan) {
  const Setup &setup = plan.options.setup;
  plan.add("report/names-and-steps", names_in_a_timeout).with_reports(1);
  plan.add("report/bad-labels", bad_labels);
  if (!setup.several_hosts()) {
    plan.add("report/mismatch-behind-another", mismatch_behind_another_exchange).with_at_least(3);
    plan.add("report/wrong-peer/then-reduction", wrong_peer_then_reduction).with_ranks(4).with_reports(1);
  }
  plan.add("report/odd-one-out", odd_one_out).with_at_least(4).with_reports(1);
  plan.add("report/wrong-peer", [](Rank &rank) { wrong_peer(rank, false); }).with_ranks(4).with_reports(1);
  plan.add("report/wrong-peer/in-commit", [](Rank &rank) { wrong_peer(rank, true); }).with_ranks(4).with_reports(1);
  plan.add("report/slow-at-first-contact", slow_at_first_contact).with_at_least(3).with_reports(1);
  for (const bool exits : {false, true}) {
    plan.add(text("report/second-communicator/", exits ? "exits" : "stalls"),
             [=](Rank &rank) { failure_reaches_second_communicator(rank, exits); })
        .with_at_least(3)
        .with_reports(1);
  }
  plan.add("report/not-cleared/refused", messages_added_again);
  plan.add("report/not-cleared/mismatch", sender_does_not_clear);
  plan.add("report/nan-after-failed-reduction", nan_after_failed_reduction);
  plan.add("report/nan-after-failed-sum", nan_after_failed_sum);
  plan.add("report/never-waits", [](Rank &rank) { posts_without_waits(rank, 40, 40); })
      .with_reports(0, setup.gpu() ? 0 : 1);
  plan.add("report/never-waits/but-reduces", [](Rank &rank) { posts_without_waits(rank, 10, 10, true); })
      .with_reports(0, setup.gpu() ? 0 : 1);
  plan.add("report/waits-now-and-then", [](Rank &rank) { posts_without_waits(rank, 39, 3); }).with_reports(0);
  if (setup.gpu()) plan.add("report/own-kernel-faults", fault_in_own_kernel);
}

} // namespace suite
