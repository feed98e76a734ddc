// Ranks that are alive but do not play their part, and exchanges that nobody waits for.
#include "../harness/every_operation.hpp"
#include "../harness/reduction.hpp"
#include "../parts.hpp"
#include "fixture.hpp"

#include <unistd.h>

#include <csignal>

namespace suite {
namespace {

enum class Stall { stopped, never_posts, stream_is_behind };

// Each rank receives from its right before it sends to its left, and the last rank has nothing to wait for.
void at_end_of_chain(Rank &rank, Stall stall) {
  Fixture fixture(rank, rank.options.timeout);
  const int last = rank.size - 1;
  const Transfer inwards(rank, fixture.comm, {}, rank.index < last ? End{rank.right, KiB} : End{});
  const Transfer onwards(rank, fixture.comm, rank.index > 0 ? End{rank.left, KiB} : End{}, {});
  Verdict verdict = fixture.timed_out_on(last);
  if (stall == Stall::stream_is_behind) verdict.mentions.push_back("stream");
  if (stall == Stall::never_posts) verdict.mentions.push_back("not posted");
  fixture.begin();

  if (rank.index < last) {
    // The rank furthest from the culprit times out first.
    if (rank.index > 0) sleep_for(fixture.timeout / 5);
    fixture.expect(inwards.attempt(0), verdict, fixture.timeout + one_second);
    rank.await(Mark::noticed, last);
    if (stall == Stall::stopped && rank.index == 0) kill(rank.pid_of(last), SIGCONT);
  } else if (stall == Stall::stream_is_behind) {
    rank.device.hold(rank.stream);
    EXPECT_OK(onwards.post(0));
    rank.await(Mark::noticed, last);
    fixture.expect_untimed(fixture.await_failure(), verdict);
    rank.device.release();
    EXPECT_STATUS(onwards.finish(0), GPUWIRE_ERR_TIMEOUT);
  } else {
    if (stall == Stall::stopped) kill(getpid(), SIGSTOP);
    rank.await(Mark::noticed, last);
    // A small send may be done before the notice has been read.
    const gpuwire_status status = onwards.attempt(0);
    fixture.expect_untimed(status == GPUWIRE_OK ? gpuwire_barrier(fixture.comm) : status, verdict);
  }
  fixture.end();
}

void cycle_of_receives(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer receive_first(rank, fixture.comm, {}, {rank.left, KiB});
  Verdict verdict{GPUWIRE_ERR_TIMEOUT, -1, {"cycle"}};
  for (int member = 0; member < rank.size; ++member) verdict.mentions.push_back(text("rank ", member));
  fixture.begin();
  fixture.expect(receive_first.attempt(0), verdict, fixture.timeout + one_second);
  fixture.end();
}

/// Every rank but the victim makes `call`, which needs the victim.
void expect_timeout_in(Fixture &fixture, const std::function<gpuwire_status()> &call) {
  fixture.begin();
  fixture.expect(fixture.is_victim ? fixture.await_failure() : call(), fixture.timed_out_on(fixture.victim),
                 fixture.timeout + one_second);
  fixture.end();
}

void then_a_new_communicator(Rank &rank) {
  {
    Fixture fixture(rank, rank.options.timeout);
    const Transfer ring(rank, fixture.comm, 3 * MiB);
    EXPECT_OK(gpuwire_group_commit(ring.group));
    expect_timeout_in(fixture, [&] { return Fixture::until_failure(ring); });
  }
  const Comm fresh = rank.create();
  Transfer(rank, fresh, 3 * MiB).run();
}

// The others wait for the victim in a warm-up, a commit or a first post, with no connection made yet.
void absent_from_rendezvous(Rank &rank, gpuwire_status (*call)(Rank &, gpuwire_comm *, const Transfer &)) {
  Fixture fixture(rank, rank.options.timeout, rank.creation(), Fixture::Links::unconnected);
  const End victim{fixture.victim, KiB};
  const Transfer with_victim(rank, fixture.comm, victim, victim);
  expect_timeout_in(fixture, [&] { return call(rank, fixture.comm, with_victim); });
}

void absent_from_reduction(Rank &rank, bool on_host) {
  Fixture fixture(rank, rank.options.timeout);
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  Reducer reducer(rank, fixture.comm, {100, GPUWIRE_FLOAT64, GPUWIRE_SUM, on_host});
  expect_timeout_in(fixture, [&] { return reducer.attempt(0); });
}

/// Without `is_warm` it is the first of its kind, which may have to connect.
void absent_from_operation(Rank &rank, const NamedOperation &named, bool is_warm) {
  Fixture fixture(rank, rank.options.timeout);
  const std::unique_ptr<Operation> operation = named.make(rank, fixture.comm, 100);
  if (is_warm) operation->run(0);
  expect_timeout_in(fixture, [&] {
    gpuwire_status status = operation->attempt(1);
    // An exchange needs only the neighbours.
    while (status == GPUWIRE_OK && !named.is_collective) status = operation->attempt(2);
    return status;
  });
  operation->expect_guards();
}

void absent_from_barrier(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  expect_timeout_in(fixture, [&] { return TRACED(gpuwire_barrier(fixture.comm)); });
}

void too_many_unfinished_posts(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer ring(rank, fixture.comm, KiB);
  expect_timeout_in(fixture, [&] {
    gpuwire_status status = GPUWIRE_OK;
    while (status == GPUWIRE_OK) status = TRACED(gpuwire_post(ring.group, rank.stream));
    return status;
  });
}

enum class Blocker { nothing, stream_synchronize, context_synchronize, free, first_launch };

// After its post the application blocks in CUDA, perhaps with a driver lock, and makes no call to the library.
void watchdog_frees_stream(Rank &rank, Blocker blocker) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer stuck(rank, fixture.comm, {}, rank.left == fixture.victim ? End{rank.left, MiB} : End{});
  std::optional<Memory> spare(std::in_place, rank.device, 4 * MiB);
  cuda::Handle module = nullptr, kernel = nullptr;
  if (blocker == Blocker::first_launch) cuda::module_load(&module, cuda::kernels_ptx);
  fixture.begin();

  if (rank.left == fixture.victim) {
    EXPECT_OK(stuck.start(0));
    if (blocker == Blocker::context_synchronize) cuda::context_synchronize();
    if (blocker == Blocker::free) spare.reset();
    if (blocker == Blocker::first_launch) {
      cuda::module_function(&kernel, module, "suite_spin");
      launch_kernel(kernel, 1, rank.stream, {0, 0});
    }
    if (blocker == Blocker::nothing) sleep_for(fixture.timeout + one_second / 2);
    rank.device.synchronize(rank.stream);
    if (rank.device.gpu) rank.expect_within("stream free", rank.await(Mark::fault), fixture.timeout + one_second);
    const bool was_held = rank.device.gpu && !rank.options.needs_caller();
    if (was_held) EXPECT_STATUS(gpuwire_check(fixture.comm), GPUWIRE_ERR_TIMEOUT);
  }
  fixture.expect(fixture.await_failure(), fixture.timed_out_on(fixture.victim), fixture.timeout + one_second);
  fixture.end();
  if (module) cuda::module_unload(module);
}

// Rank 0 posts, and then makes neither a gpuwire nor an MPI call, so rank 1 never gets all of the message.
void posts_and_stays_away(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer large = one_way(rank, fixture.comm, 0, 1, 24 * MiB);
  Verdict verdict = fixture.timed_out_on(0);
  verdict.mentions.insert(verdict.mentions.end(), {"only during calls", "last gpuwire call"});
  fixture.begin();
  if (rank.index == 0) EXPECT_OK(large.start(0));
  fixture.expect(rank.index == 0 ? fixture.await_failure() : large.attempt(0), verdict, fixture.timeout + one_second);
  fixture.end();
}

// A loop that tests seldom is away between its calls, and must time out all the same.
void tests_seldom(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer large = one_way(rank, fixture.comm, 0, 1, 24 * MiB);
  fixture.begin();
  gpuwire_status status = rank.index == 0 ? large.start(0) : fixture.await_failure();
  for (int32_t done = 0; status == GPUWIRE_OK && !done;) {
    sleep_for(0.3);
    status = TRACED(gpuwire_test(large.group, &done));
  }
  fixture.expect(status, fixture.timed_out_on(1), 2 * (fixture.timeout + one_second));
  fixture.end();
}

void two_communicators_stuck(Rank &rank) {
  Fixture first(rank, rank.options.timeout), second(rank, rank.options.timeout);
  const OwnStream other(rank.device);
  const End from_victim = first.is_victim || rank.left != first.victim ? End{} : End{first.victim, KiB};
  const Transfer on_first(rank, first.comm, {}, from_victim), on_second(rank, second.comm, {}, from_victim);
  second.arm();
  first.begin();
  EXPECT_OK(on_first.start(0));
  EXPECT_OK(on_second.start(0, other));
  // The second exchange may be queued behind the first, and its clock then starts later.
  const double limit = 2 * (first.timeout + one_second);
  for (Fixture *fixture : {&first, &second}) {
    fixture->expect(fixture->await_failure(), fixture->timed_out_on(first.victim), limit);
  }
  first.end();
  second.end();
  EXPECT(eventually(cleanup_limit, [&] { return rank.device.idle(other); }), "the second stream is still held");
}

// Rank 0 waits for rank 1, which waits on another communicator for rank 2.
void wait_on_another_communicator(Rank &rank) {
  Fixture near(rank, rank.options.timeout), far(rank, long_timeout);
  const Transfer on_near(rank, near.comm, {}, rank.index == 0 ? End{1, KiB} : End{});
  const Transfer on_far(rank, far.comm, {}, rank.index == 1 ? End{2, KiB} : End{});
  Verdict verdict = near.timed_out_on(2);
  verdict.mentions.push_back("communicator");
  near.begin();
  if (rank.index == 1) {
    EXPECT_STATUS(on_far.attempt(0), GPUWIRE_ERR_PEER);
    near.expect_untimed(near.await_failure(), verdict);
  } else {
    near.expect(rank.index == 0 ? on_near.attempt(0) : near.await_failure(), verdict, near.timeout + one_second);
    rank.await(Mark::noticed, rank.size - 1);
    if (rank.index == 0) EXPECT_OK(gpuwire_abort(far.comm, "the case is over"));
  }
  EXPECT(far.await_failure() != GPUWIRE_OK, "the abort did not arrive");
  far.end();
  near.end();
}

} // namespace

void plan_stalls(Plan &plan) {
  const auto add_chain = [&](const char *name, Stall stall) {
    plan.add(text("stall/chain/", name), [stall](Rank &rank) { at_end_of_chain(rank, stall); })
        .with_at_least(4)
        .with_reports(1);
  };
  const auto add_watchdog = [&](const char *name, Blocker blocker) {
    plan.add(text("stall/watchdog/", name), [blocker](Rank &rank) { watchdog_frees_stream(rank, blocker); });
  };
  add_chain("stopped", Stall::stopped);
  add_chain("never-posts", Stall::never_posts);
  if (plan.options.setup.gpu()) {
    if (!plan.options.needs_caller()) add_chain("stream-is-behind", Stall::stream_is_behind);
    add_watchdog("in-stream-synchronize", Blocker::stream_synchronize);
    add_watchdog("in-context-synchronize", Blocker::context_synchronize);
    add_watchdog("in-free", Blocker::free);
    add_watchdog("in-first-launch", Blocker::first_launch);
  } else {
    add_watchdog("nobody-waits", Blocker::nothing);
  }
  plan.add("stall/cycle", cycle_of_receives).with_reports(1);
  plan.add("stall/then-a-new-communicator", then_a_new_communicator);
  plan.add("stall/in-first-post", [](Rank &rank) {
    absent_from_rendezvous(rank, [](Rank &, gpuwire_comm *, const Transfer &transfer) { return transfer.attempt(0); });
  });
  plan.add("stall/in-commit", [](Rank &rank) {
    absent_from_rendezvous(rank, [](Rank &, gpuwire_comm *, const Transfer &transfer) {
      return TRACED(gpuwire_group_commit(transfer.group));
    });
  });
  plan.add("stall/in-warm-up", [](Rank &rank) {
    absent_from_rendezvous(rank, [](Rank &, gpuwire_comm *comm, const Transfer &) {
      return TRACED(gpuwire_warm_up_all(comm));
    });
  });
  plan.add("stall/in-reduction", [](Rank &rank) { absent_from_reduction(rank, false); });
  plan.add("stall/in-host-reduction", [](Rank &rank) { absent_from_reduction(rank, true); });
  int turn = 0;
  for (const NamedOperation &named : every_operation()) {
    for (const bool is_warm : {false, true}) {
      // The quick form has each operation either first or warm, and only one of those that have a twin on a stream.
      const bool has_twin = named.name.rfind("host-", 0) == 0;
      const bool is_in_quick = has_twin ? is_warm && named.name == "host-broadcast" : is_warm == (turn % 2 == 1);
      if (plan.options.quick && !is_in_quick) continue;
      plan.add(text("stall/in-", is_warm ? "" : "first-", named.name),
               [=](Rank &rank) { absent_from_operation(rank, named, is_warm); });
    }
    ++turn;
  }
  plan.add("stall/in-barrier", absent_from_barrier);
  plan.add("stall/too-many-posts", too_many_unfinished_posts);
  plan.add("stall/two-communicators", two_communicators_stuck);
  plan.add("stall/on-another-communicator", wait_on_another_communicator).with_at_least(3);
  if (plan.options.needs_caller()) {
    plan.add("stall/posts-and-stays-away", posts_and_stays_away).with_ranks(2).with_reports(1);
    plan.add("stall/tests-seldom", tests_seldom).with_ranks(2).with_reports(1);
  }
  if (plan.options.setup.nccl()) {
    plan.add("stall/nccl-comm-blocking", then_a_new_communicator).in_own_processes({"NCCL_COMM_BLOCKING=1"});
  }
}

} // namespace suite
