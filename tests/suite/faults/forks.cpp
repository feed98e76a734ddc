// Children that a rank forks, and that inherit its handles and descriptors.
#include "forks.hpp"

#include "../parts.hpp"

#include <cstdlib>

namespace suite {
namespace {

/// A child may have a large address space to tear down, so this is loose. The timeouts here are far longer.
double child_limit(const Rank &rank) { return 3 + rank.options.slack; }

void destroy_inherited(gpuwire_comm *comm, gpuwire_group *group) {
  EXPECT_OK(gpuwire_group_clear(group));
  EXPECT_OK(gpuwire_group_destroy(&group));
  EXPECT_OK(gpuwire_destroy(&comm));
  EXPECT(!group && !comm, "destroy left a handle set");
}

void expect_all_refused(const Fixture &fixture, const Transfer &ring) {
  gpuwire_comm *comm = fixture.comm;
  gpuwire_group *group = ring.group, *another = nullptr;
  const Stream stream = fixture.rank.stream;
  void *data = ring.in.data();
  const int64_t one = 1;
  int32_t word = 0;
  EXPECT_REFUSED(gpuwire_abort(comm, "from a child"), "forked");
  EXPECT_REFUSED(gpuwire_check(comm), "forked");
  EXPECT_REFUSED(gpuwire_set_timeout(comm, 1e-3), "forked");
  EXPECT_REFUSED(gpuwire_set_name(comm, "child"), "forked");
  EXPECT_REFUSED(gpuwire_set_step(comm, 1), "forked");
  EXPECT_REFUSED(gpuwire_expect_delay(comm, 1, nullptr), "forked");
  EXPECT_REFUSED(gpuwire_group_set_name(group, "child"), "forked");
  EXPECT_REFUSED(gpuwire_drain(comm, 0), "forked");
  EXPECT_REFUSED(gpuwire_warm_up(comm, &word, 1), "forked");
  EXPECT_REFUSED(gpuwire_warm_up_all(comm), "forked");
  EXPECT_REFUSED(gpuwire_barrier(comm), "forked");
  EXPECT_REFUSED(gpuwire_wait_stream(comm, stream), "forked");
  EXPECT_REFUSED(gpuwire_allreduce(comm, data, data, 1, GPUWIRE_INT32, GPUWIRE_SUM, stream), "forked");
  EXPECT_REFUSED(gpuwire_allreduce_host(comm, &word, &word, 1, GPUWIRE_INT32, GPUWIRE_SUM), "forked");
  EXPECT_REFUSED(gpuwire_group_create(comm, &another), "forked");
  EXPECT_REFUSED(gpuwire_group_send(group, data, 1, 0, 0), "forked");
  EXPECT_REFUSED(gpuwire_group_recv(group, data, 1, 0, 0), "forked");
  EXPECT_REFUSED(gpuwire_group_send_strided(group, data, 1, 1, &one, &one, 0, 0), "forked");
  EXPECT_REFUSED(gpuwire_group_recv_strided(group, data, 1, 1, &one, &one, 0, 0), "forked");
  EXPECT_REFUSED(gpuwire_group_commit(group), "forked");
  EXPECT_REFUSED(gpuwire_start(group, stream), "forked");
  EXPECT_REFUSED(gpuwire_join(group, stream), "forked");
  EXPECT_REFUSED(gpuwire_post(group, stream), "forked");
  EXPECT_REFUSED(gpuwire_test(group, &word), "forked");
  EXPECT_REFUSED(gpuwire_wait(group), "forked");
}

// Only the victim has posted when it forks, so the child inherits an unfinished exchange.
void child_with_unfinished_post(Rank &rank, void (*body)(const Fixture &, const Transfer &)) {
  Fixture fixture(rank, long_timeout);
  const Transfer ring(rank, fixture.comm, MiB);
  EXPECT_OK(gpuwire_group_commit(ring.group));
  ring.run(0);
  rank.barrier();
  if (fixture.is_victim) {
    EXPECT_OK(ring.start(1));
    Child([&] { body(fixture, ring); }).expect_success(child_limit(rank));
  }
  rank.barrier();
  if (!fixture.is_victim) EXPECT_OK(ring.start(1));
  EXPECT_OK(ring.finish(1));
  ring.run(2);
  fixture.end_healthy();
}

// The child inherits whatever locks the exchanging thread holds at that moment.
void forks_while_exchanging(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  const Transfer ring(rank, fixture.comm, 100 * KiB);
  std::thread forker([&] {
    for (int child = 0; child < 10 && fixture.is_victim; ++child) {
      sleep_for(0.005);
      fork_child_that_destroys(fixture, ring.group);
    }
    rank.mark(Mark::released);
  });
  for (int round = 0; !rank.true_everywhere(rank.marked(Mark::released, rank.size));) {
    for (int more = 0; more < 8; ++more) ring.run(round++);
  }
  forker.join();
  fixture.end_healthy();
}

void child_outlives_rank(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  Transfer(rank, fixture.comm, KiB).run();
  rank.barrier();
  if (fixture.is_victim) {
    const Child child = fork_idle_child(rank);
    rank.mark(Mark::fault);
    rank.die_by_sigkill();
  }
  fixture.expect(fixture.await_failure(), fixture.lost(fixture.victim), one_second);
  fixture.end();
}

} // namespace

void fork_child_that_destroys(const Fixture &fixture, gpuwire_group *group) {
  Child([&] { destroy_inherited(fixture.comm, group); }).expect_success(child_limit(fixture.rank));
}

Child fork_idle_child(const Rank &rank) {
  const auto linger = [&] { eventually(rank.patience(), [&] { return rank.case_is_over(); }); };
  return Child(linger, Child::Lifetime::free);
}

void plan_forks(Plan &plan) {
  const auto add = [&](const char *name, void (*body)(const Fixture &, const Transfer &)) {
    const auto run = [body](Rank &rank) { child_with_unfinished_post(rank, body); };
    return &plan.add(text("fork/", name), run).with_reports(0);
  };
  add("child-is-refused", expect_all_refused);
  add("child-destroys",
      [](const Fixture &fixture, const Transfer &ring) { destroy_inherited(fixture.comm, ring.group); });
  // The ranks end with the case, since harm that NCCL's exit handler does in the child shows when the parent exits.
  add("child-calls-exit", [](const Fixture &, const Transfer &) { std::exit(0); })->in_own_processes();
  plan.add("fork/while-exchanging", forks_while_exchanging).with_reports(0);
  plan.add("fork/child-outlives-rank", child_outlives_rank);
}

} // namespace suite
