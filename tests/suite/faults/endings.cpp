// Leaving, in good order and otherwise.
#include "../harness/process.hpp"
#include "../parts.hpp"
#include "fixture.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

namespace suite {
namespace {

constexpr int own_exit_status = 42;

// The sender scribbles over its buffer, or exits, as soon as the library lets it.
void leaves_before_slow_peer(Rank &rank, size_t bytes, bool committed, bool exits) {
  Fixture fixture(rank, rank.patience());
  const int receiver = (fixture.victim + 1) % rank.size;
  const Transfer last = one_way(rank, fixture.comm, fixture.victim, receiver, bytes);
  last.group.commit_if(committed);
  rank.barrier();
  if (rank.index == receiver) {
    sleep_for(0.3);
    EXPECT_OK(last.post(0));
    rank.await(Mark::released);
    if (exits) rank.await_end_of(fixture.victim);
    sleep_for(0.1);
    EXPECT_OK(last.finish(0));
    EXPECT_OK(gpuwire_check(fixture.comm));
  } else if (fixture.is_victim) {
    last.run();
    last.out.fill_now(Buffer::untouched);
  }
  const double started = now();
  fixture.comm.destroy();
  rank.expect_within("destroyed", started, cleanup_limit);
  if (!fixture.is_victim) return;
  rank.mark(Mark::released);
  if (!exits) return;
  rank.announce_exit(0);
  std::exit(0);
}

void posts_to_one_that_left(Rank &rank, bool posts_first) {
  Fixture fixture(rank, long_timeout);
  const bool needs_victim = rank.left == fixture.victim;
  const Transfer late(rank, fixture.comm, needs_victim && !posts_first ? End{rank.left, KiB} : End{},
                      needs_victim && posts_first ? End{rank.left, KiB} : End{});
  if (posts_first) EXPECT_OK(late.start(0));
  rank.barrier();
  if (fixture.is_victim) {
    if (posts_first) rank.mark(Mark::fault);
    const double started = now();
    fixture.comm.destroy();
    rank.expect_within("destroyed", started, cleanup_limit);
  }
  if (!posts_first) {
    rank.barrier();
    sleep_for(0.2);
    if (!fixture.is_victim) EXPECT_OK(gpuwire_check(fixture.comm));
    rank.barrier();
    rank.mark(Mark::fault);
  }
  if (fixture.is_victim) return rank.barrier(); // the one in Fixture::end
  const gpuwire_status status =
      !needs_victim ? fixture.await_failure() : posts_first ? late.finish(0) : late.attempt(0);
  fixture.expect(status, fixture.lost(fixture.victim), one_second);
  fixture.end();
}

// No wait and no drain: destroy alone must get the buffers and the stream back.
void destroy_with_unfinished_posts(Rank &rank, bool peer_dies) {
  Fixture fixture(rank, peer_dies ? long_timeout : rank.options.timeout);
  const Transfer committed(rank, fixture.comm, 3 * MiB), loose(rank, fixture.comm, KiB);
  EXPECT_OK(gpuwire_group_commit(committed.group));
  fixture.arm();
  if (!fixture.is_victim) {
    EXPECT_OK(committed.start(0));
    if (!rank.options.needs_caller()) EXPECT_OK(loose.post(1));
  }
  rank.barrier();
  if (fixture.is_victim && peer_dies) rank.die_by_sigkill();
  if (fixture.is_victim) rank.await(Mark::noticed, rank.size - 1);

  const double started = now();
  const gpuwire_status status = TRACED(gpuwire_destroy(&fixture.comm.handle));
  rank.expect_within("destroyed", started, peer_dies ? cleanup_limit : fixture.timeout + one_second);
  rank.mark(Mark::noticed);
  if ((peer_dies && !fixture.mpi_may_hold_buffers()) || status != GPUWIRE_ERR_TIMEOUT) expect_status(status, GPUWIRE_OK);
  EXPECT(!fixture.comm.handle, "destroy left the handle set");
  EXPECT(eventually(cleanup_limit + rank.options.slack, [&] { return rank.device.idle(rank.stream); }),
         "the stream is still held");
  EXPECT_REFUSED(gpuwire_post(committed.group, rank.stream), "destroyed");
  committed.expect_guards();
}

// Once drain has said OK on the receiver, the sender's late post must not reach the buffer.
void drain_gives_buffers_back(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  const Transfer ring(rank, fixture.comm, 8 * MiB);
  EXPECT_OK(gpuwire_group_commit(ring.group));
  ring.run(0);
  rank.barrier();
  // The late sender is held back by its stream if it can post behind that, and else by not posting yet.
  const bool holds = rank.device.gpu && !rank.options.needs_caller();
  if (fixture.is_victim && holds) rank.device.hold(rank.stream);
  if (!fixture.is_victim || holds) EXPECT_OK(ring.start(1));
  fixture.begin();
  const int aborter = (fixture.victim + 1) % rank.size;
  if (rank.index == aborter) {
    EXPECT_STATUS(gpuwire_drain(fixture.comm, 0), GPUWIRE_ERR_BUSY);
    EXPECT_OK(gpuwire_abort(fixture.comm, "giving up"));
    EXPECT_OK(gpuwire_drain(fixture.comm, cleanup_limit + rank.options.slack));
    ring.in.fill_now(rank.seed);
    rank.mark(Mark::released);
  }
  rank.await(Mark::released);
  if (fixture.is_victim && holds) rank.device.release();
  if (fixture.is_victim && !holds) EXPECT(ring.attempt(1) != GPUWIRE_OK, "a post after the abort succeeded");
  EXPECT_STATUS(fixture.await_failure(), rank.index == aborter ? GPUWIRE_ERR_ABORTED : GPUWIRE_ERR_PEER);
  fixture.end();
  rank.barrier();
  if (rank.index == aborter) ring.in.expect(rank.seed);
}

void exits_during_abort(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  const Transfer stuck(rank, fixture.comm, {}, {rank.left, MiB});
  rank.barrier();
  if (fixture.is_victim) {
    EXPECT_OK(stuck.start(0));
    rank.announce_exit(own_exit_status);
    rank.mark(Mark::fault);
    EXPECT_OK(gpuwire_abort(fixture.comm, "leaving"));
    std::exit(own_exit_status); // as a return from main does
  }
  fixture.expect(fixture.await_failure(), fixture.lost(fixture.victim), one_second);
  rank.await_end_of(fixture.victim);
  rank.expect_within("exited", rank.await(Mark::fault), cleanup_limit);
  fixture.end();
}

/// The program is linked with the library, so only a copy of it could be unloaded.
void *load_copy_of_library() {
  Dl_info library{};
  EXPECT(dladdr(gpuwire_version(), &library), "cannot find the library's file");
  std::ostringstream bytes;
  bytes << std::ifstream(library.dli_fname, std::ios::binary).rdbuf();
  const std::string contents = bytes.str();
  const int file = memfd_create("suite-library", MFD_CLOEXEC);
  EXPECT(write(file, contents.data(), contents.size()) == static_cast<ssize_t>(contents.size()), "cannot copy it");
  void *copy = dlopen(text("/proc/self/fd/", file).c_str(), RTLD_NOW | RTLD_LOCAL);
  EXPECT(copy, dlerror());
  return copy;
}

#define FROM(library, function) reinterpret_cast<decltype(&function)>(dlsym(library, #function))

[[noreturn]] void abort_and_unload(Rank &rank) {
  void *copy = load_copy_of_library();
  Creation creation = rank.creation();
  creation.create = FROM(copy, gpuwire_create);
  EXPECT(creation.create != gpuwire_create, "the copy is the original");
  rank.attempt(creation);
  EXPECT_OK(creation.status);
  EXPECT_OK(FROM(copy, gpuwire_warm_up_all)(creation.comm));
  const Buffer buffer(rank.device, MiB);
  gpuwire_group *group = nullptr;
  EXPECT_OK(FROM(copy, gpuwire_group_create)(creation.comm, &group));
  EXPECT_OK(FROM(copy, gpuwire_group_recv)(group, buffer.data(), buffer.size(), rank.left, 0));
  const auto post = rank.options.needs_caller() ? FROM(copy, gpuwire_start) : FROM(copy, gpuwire_post);
  EXPECT_OK(post(group, rank.stream));
  rank.barrier();
  rank.mark(Mark::fault);
  EXPECT_OK(FROM(copy, gpuwire_abort)(creation.comm, "unloading"));
  EXPECT(dlclose(copy) == 0, dlerror());
  // Its threads would crash now if their code had gone.
  sleep_for(0.7);
  rank.announce_exit(own_exit_status);
  std::exit(own_exit_status);
}

void unloads_during_abort(Rank &rank) {
  if (rank.index == 0) abort_and_unload(rank);
  Creation creation = rank.creation();
  rank.attempt(creation);
  EXPECT_OK(creation.status);
  const Comm comm(creation.comm);
  EXPECT_OK(gpuwire_warm_up_all(comm));
  rank.barrier();
  TRACED(eventually(rank.patience(), [&] { return gpuwire_check(comm) != GPUWIRE_OK; }));
  EXPECT_STATUS(gpuwire_check(comm), GPUWIRE_ERR_PEER);
  rank.expect_within("noticed", rank.await(Mark::fault), one_second);
  EXPECT_EQUAL(gpuwire_culprit(comm), 0);
  rank.await_end_of(0);
  rank.expect_within("exited", rank.await(Mark::fault), cleanup_limit);
}

[[noreturn]] void await_own_exit(Rank &rank) {
  sleep_for(rank.patience());
  fail("the process is still alive");
}

// The rank that times out sits in CUDA: it must exit from there, and not see its stream come free.
void exit_on_timeout(Rank &rank) {
  Creation creation = rank.creation();
  creation.config.on_failure = GPUWIRE_ON_FAILURE_EXIT;
  Fixture fixture(rank, rank.options.timeout, creation);
  const Transfer stuck(rank, fixture.comm, {}, {rank.left, MiB});
  rank.announce_exit(GPUWIRE_EXIT_STATUS);
  fixture.begin();
  if (rank.left == fixture.victim) {
    EXPECT_OK(stuck.post(0));
    rank.device.synchronize(rank.stream);
    EXPECT(!rank.device.gpu, "the stream came free, so work with wrong data could have run");
  }
  await_own_exit(rank);
}

// Only the victim asks to exit, so its peers show that they were told first.
void exit_on_abort(Rank &rank) {
  std::optional<ScopedVariable> policy;
  if (rank.index == static_cast<int>(rank.seed % rank.size)) policy.emplace("GPUWIRE_ON_FAILURE", "exit");
  Fixture fixture(rank, long_timeout);
  fixture.begin();
  if (fixture.is_victim) {
    rank.announce_exit(GPUWIRE_EXIT_STATUS);
    gpuwire_abort(fixture.comm, "my last words");
    await_own_exit(rank);
  }
  Verdict verdict = fixture.lost(fixture.victim);
  verdict.mentions.push_back("my last words");
  fixture.expect(fixture.await_failure(), verdict, one_second);
  fixture.end();
}

void exit_on_failed_create(Rank &rank) {
  Creation creation = rank.creation();
  if (rank.index == 1) creation.config.transport = 99;
  if (rank.index == 0) {
    creation.config.on_failure = GPUWIRE_ON_FAILURE_EXIT;
    rank.announce_exit(GPUWIRE_EXIT_STATUS);
  }
  rank.barrier();
  rank.mark(Mark::fault);
  rank.attempt(creation);
  EXPECT(rank.index != 0, "create returned");
  EXPECT_STATUS(creation.status, GPUWIRE_ERR_ARGUMENT);
}

Case::Review exited_in_time_saying(double limit, const std::string &words) {
  return [=](const SharedBlock &shared, int ranks, const std::string &output) -> std::string {
    for (int rank = 0; rank < ranks; ++rank) {
      const double taken = shared.slots[rank].progress.ended_at - shared.marks.first_at[static_cast<int>(Mark::fault)];
      if (taken > limit) return text("rank ", rank, " exited after ", taken, " s; the limit is ", limit);
    }
    return contains(output, words) ? "" : "nobody printed '" + words + "'";
  };
}

} // namespace

void plan_endings(Plan &plan) {
  plan.add("leave/peer-is-slow/small", [](Rank &rank) { leaves_before_slow_peer(rank, KiB, false, false); })
      .with_reports(0);
  plan.add("leave/peer-is-slow/large", [](Rank &rank) { leaves_before_slow_peer(rank, 8 * MiB, true, false); })
      .with_reports(0);
  plan.add("leave/peer-is-slow/and-exits", [](Rank &rank) { leaves_before_slow_peer(rank, 200 * KiB, true, true); })
      .with_reports(0);
  plan.add("leave/then-a-peer-posts", [](Rank &rank) { posts_to_one_that_left(rank, false); });
  plan.add("leave/while-a-peer-waits", [](Rank &rank) { posts_to_one_that_left(rank, true); });
  plan.add("leave/with-dead-peer", [](Rank &rank) { destroy_with_unfinished_posts(rank, true); });
  plan.add("leave/with-silent-peer", [](Rank &rank) { destroy_with_unfinished_posts(rank, false); });
  plan.add("leave/drain", drain_gives_buffers_back);
  plan.add("leave/exit-during-abort", exits_during_abort);
  plan.add("leave/dlclose-during-abort", unloads_during_abort);

  // A process takes a while to give its GPU back.
  const double exit_limit = one_second + plan.options.slack + (plan.options.setup.gpu() ? 3 : 0);
  plan.add("on-failure-exit/abort", exit_on_abort).reviewed_by(exited_in_time_saying(exit_limit, "my last words"));
  plan.add("on-failure-exit/create", exit_on_failed_create).reviewed_by(exited_in_time_saying(exit_limit, "transport"));
  plan.add("on-failure-exit/timeout", exit_on_timeout)
      .reviewed_by(exited_in_time_saying(plan.options.timeout + exit_limit, "not posted"));
}

} // namespace suite
