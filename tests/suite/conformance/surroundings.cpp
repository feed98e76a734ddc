// What the library needs from its process and machine, and what it leaves alone.
#include "../harness/child.hpp"
#include "../harness/process.hpp"
#include "../harness/reduction.hpp"
#include "../harness/transfer.hpp"
#include "../parts.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>

namespace suite {
namespace {

void exercise(Rank &rank, gpuwire_comm *comm, int rounds) {
  const Transfer small(rank, comm, 999), large(rank, comm, 5 * MiB), committed(rank, comm, 2 * MiB);
  Reducer sum(rank, comm, {100}), host_sum(rank, comm, {100, GPUWIRE_INT64, GPUWIRE_SUM, true});
  rank.barrier();
  EXPECT_OK(gpuwire_group_commit(committed.group));
  for (int round = 0; round < rounds; ++round) {
    small.run(round);
    if (round < 2) large.run(round);
    if (round < 4) committed.run(round);
    EXPECT_OK((round % 2 ? sum : host_sum).attempt(round));
  }
  rank.barrier();
}

/// The handler, flags and blocking of every signal.
std::vector<uint64_t> signal_state() {
  sigset_t blocked;
  pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
  std::vector<uint64_t> state;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    const auto handler = reinterpret_cast<uintptr_t>(action.sa_handler);
    state.push_back(hash(handler, action.sa_flags, sigismember(&blocked, number)));
  }
  return state;
}

// The caller has no context at all, which also shows that each call brings its own.
void caller_state_untouched(Rank &rank) {
  const Buffer out(rank.device, 3 * MiB), in(rank.device, 3 * MiB), cell(rank.device, 8);
  out.fill_now(hash(rank.seed, rank.index));
  if (rank.device.gpu) cuda::context_set(nullptr);
  const std::vector<uint64_t> signals = signal_state();
  const auto expect_clean = [&](gpuwire_status status) {
    expect_status(status, GPUWIRE_OK);
    if (signal_state() != signals) fail("a signal's handler or mask has changed");
    cuda::Handle current = nullptr;
    if (rank.device.gpu && (cuda::context_get.attempt(&current) != 0 || current)) fail("a context was left current");
  };

  Creation creation = rank.creation();
  creation.config.device_plus_one = rank.device.ordinal + 1;
  Comm comm = rank.create(creation);
  Group group(comm), survivor(comm);
  int32_t word = 0;
  expect_clean(TRACED(gpuwire_group_send(group, out.data(), out.size(), rank.right, 0)));
  expect_clean(TRACED(gpuwire_group_recv(group, in.data(), in.size(), rank.left, 0)));
  expect_clean(TRACED(gpuwire_post(group, rank.stream)));
  expect_clean(TRACED(gpuwire_test(group, &word)));
  expect_clean(TRACED(gpuwire_group_commit(group)));
  expect_clean(TRACED(gpuwire_start(group, rank.stream)));
  expect_clean(TRACED(gpuwire_join(group, rank.stream)));
  expect_clean(TRACED(gpuwire_wait(group)));
  expect_clean(TRACED(gpuwire_allreduce(comm, cell.data(), cell.data(), 1, GPUWIRE_INT64, GPUWIRE_MAX, rank.stream)));
  expect_clean(TRACED(gpuwire_wait_stream(comm, rank.stream)));
  expect_clean(TRACED(gpuwire_allreduce_host(comm, &word, &word, 1, GPUWIRE_INT32, GPUWIRE_MAX)));
  expect_clean(TRACED(gpuwire_barrier(comm)));
  expect_clean(TRACED(gpuwire_drain(comm, rank.patience())));
  expect_clean(TRACED(gpuwire_check(comm)));
  expect_clean(TRACED(gpuwire_group_destroy(&group.handle)));
  expect_clean(TRACED(gpuwire_destroy(&comm.handle)));
  expect_clean(TRACED(gpuwire_group_clear(survivor)));
  if (rank.device.gpu) cuda::context_set(rank.device.context);
  in.expect(hash(rank.seed, rank.left));
}

void calls_from_other_threads(Rank &rank) {
  const Transfer ring(rank, rank.comm(), 100 * KiB);
  for (const bool committed : {false, true}) {
    ring.out.fill_now(ring.key_out(committed));
    std::thread([&] { ring.group.commit_if(committed); }).join();
    std::thread([&] { EXPECT_OK(gpuwire_post(ring.group, rank.stream)); }).join();
    std::thread([&] { EXPECT_OK(gpuwire_wait(ring.group)); }).join();
    ring.expect_arrived(committed);
  }
}

void many_communicators(Rank &rank) {
  std::vector<Comm> comms;
  std::deque<Transfer> rings;
  for (int count = rank.options.rounds(40, 8, 2); count > 0; --count) {
    rings.emplace_back(rank, comms.emplace_back(rank.create()), 50 * KiB).group.commit_if(count % 2);
  }
  rings.emplace_back(rank, rank.comm(), 50 * KiB);
  int round = 0;
  for (const Transfer &ring : rings) EXPECT_OK(ring.post(round++));
  for (auto ring = rings.rbegin(); ring != rings.rend(); ++ring) EXPECT_OK(ring->finish(--round));

  // Their groups outlive them.
  comms.clear();
  for (const Transfer *orphan : {&rings[0], &rings[1]}) {
    int32_t done = 0;
    EXPECT_REFUSED(gpuwire_post(orphan->group, rank.stream), "destroyed");
    EXPECT_REFUSED(gpuwire_wait(orphan->group), "destroyed");
    EXPECT_REFUSED(gpuwire_test(orphan->group, &done), "destroyed");
    EXPECT_OK(gpuwire_group_clear(orphan->group));
    EXPECT_REFUSED(gpuwire_group_send(orphan->group, nullptr, 0, rank.right, 0), "destroyed");
    EXPECT_REFUSED(gpuwire_group_commit(orphan->group), "destroyed");
  }
  rings.back().run(-1);
}

// A rank that spun for its whole time slice would make each round take many of them.
void all_ranks_on_one_core(Rank &rank) {
  cpu_set_t allowed, one;
  EXPECT(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "cannot read the affinity");
  int core = 0;
  while (!CPU_ISSET(core, &allowed)) ++core;
  CPU_ZERO(&one);
  CPU_SET(core, &one);
  EXPECT(sched_setaffinity(0, sizeof one, &one) == 0, "cannot set the affinity");
  {
    const Comm comm = rank.create();
    const Transfer ring(rank, comm, 4 * KiB);
    ring.run();
    rank.barrier();
    const double started = now();
    const int rounds = rank.options.rounds(500, 100, 10);
    for (int round = 1; round <= rounds; ++round) ring.run(round);
    rank.expect_within("done", started, 1 + rounds * 0.002 * rank.size);
  }
  sched_setaffinity(0, sizeof allowed, &allowed);
}

bool enter_private_mount_namespace() {
  const std::string user = text(getuid(), " ", getuid(), " 1"), group = text(getgid(), " ", getgid(), " 1");
  if (unshare(CLONE_NEWNS) != 0) {
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return false;
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << user;
    std::ofstream("/proc/self/gid_map") << group;
  }
  return mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

void tiny_dev_shm(Rank &rank) {
  const bool mounted = enter_private_mount_namespace() && mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k") == 0;
  if (!rank.same_everywhere(mounted) || !mounted) throw Skip{"no private mount namespace is permitted"};
  const Comm comm = rank.create();
  exercise(rank, comm, 2);
  EXPECT(std::filesystem::is_empty("/dev/shm"), "a killed job would leave files in /dev/shm");
}

// Each rank is pid 1 and has its buffers where its peer does, so a read "from the peer" succeeds, on its own memory.
void equal_pids_without_proc(Rank &rank) {
  const bool hidden = enter_private_mount_namespace() && unshare(CLONE_NEWPID) == 0 &&
                      mount("tmpfs", "/proc", "tmpfs", 0, "size=4k") == 0;
  if (!rank.true_everywhere(hidden)) throw Skip{"no private PID and mount namespaces are permitted"};
  if (!rank.same_everywhere(reinterpret_cast<uintptr_t>(Memory(rank.device, 5 * MiB).data()))) {
    throw Skip{"ASLR cannot be turned off"};
  }
  Child([&] {
    EXPECT_EQUAL(getpid(), 1);
    // Threads that start in another order can shift the library's mappings, so try several communicators.
    for (int attempt = 0; attempt < 4; ++attempt) exercise(rank, rank.create(), 4);
  }).expect_success(2 * rank.patience());
}

void no_ptrace_rights(Rank &rank, bool had_them) {
  const Comm earlier = rank.create();
  if (had_them) exercise(rank, earlier, 2);
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[2] = {};
  EXPECT(syscall(SYS_capset, &header, none) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0, "cannot give up rights");
  exercise(rank, earlier, 2);
  exercise(rank, rank.create(), 2);
}

void silent_and_off_the_network(Rank &rank) {
  const int sockets = count_network_sockets();
  const Comm comm = rank.create();
  exercise(rank, comm, 2);
  EXPECT_EQUAL(count_network_sockets(), sockets);
}

void expect_known_threads() {
  std::map<std::string, int> counts;
  for (const ThreadInfo &thread : library_threads()) ++counts[thread.name];
  EXPECT(counts["gpuwire-monitor"] > 0, "no thread is named gpuwire-monitor");
  EXPECT(counts["gpuwire-log"] <= 1, counts["gpuwire-log"], " threads are named gpuwire-log");
  for (const char *role : {"monitor", "nccl", "events", "cleanup", "host", "log"}) counts.erase(text("gpuwire-", role));
  EXPECT(counts.empty(), "a thread is named ", counts.begin()->first);
}

// One communicator fails, so that the threads which print and clean up have had work.
void threads_end_with_last_destroy(Rank &rank) {
  {
    const Comm healthy = rank.create(), aborted = rank.create();
    exercise(rank, healthy, 1);
    expect_known_threads();
    rank.barrier();
    EXPECT_OK(gpuwire_abort(aborted, "to have something to print"));
    expect_known_threads();
  }
  std::vector<ThreadInfo> left;
  const auto none_left = [&] {
    left = library_threads();
    if (rank.setup.nccl() && !rank.device.is_stand_in()) {
      left.erase(std::remove_if(left.begin(), left.end(), may_be_nccls), left.end());
    }
    return left.empty();
  };
  EXPECT(eventually(2 + rank.options.slack, none_left), left[0].name, " outlives the last communicator");
}

} // namespace

void plan_surroundings(Plan &plan) {
  const Setup &setup = plan.options.setup;
  plan.add("surroundings/caller-state", caller_state_untouched).with_reports(0);
  if (!setup.mpi() || plan.options.thread_level != GPUWIRE_THREAD_FUNNELED) {
    plan.add("surroundings/other-threads", calls_from_other_threads);
  }
  plan.add("surroundings/many-communicators", many_communicators).with_reports(0);
  plan.add("surroundings/library-threads", threads_end_with_last_destroy).in_own_processes();
  if (setup.nccl()) return;
  if (!setup.mpi()) plan.add("surroundings/no-network", silent_and_off_the_network).with_reports(0);
  plan.add("surroundings/threads-as-ranks", [](Rank &rank) { exercise(rank, rank.comm(), 20); }).on_threads();
  plan.add("surroundings/one-core", all_ranks_on_one_core).with_at_least(setup.host() ? 12 : 0);
  if (setup.gpu()) return;
  plan.add("surroundings/tiny-dev-shm", tiny_dev_shm).in_own_processes();
  plan.add("surroundings/equal-pids", equal_pids_without_proc).with_ranks(2).without_aslr();
  // MPI itself may need those rights.
  if (setup.mpi()) return;
  plan.add("surroundings/no-ptrace-rights", [](Rank &rank) { no_ptrace_rights(rank, false); }).in_own_processes();
  plan.add("surroundings/ptrace-rights-lost", [](Rank &rank) { no_ptrace_rights(rank, true); }).in_own_processes();
}

} // namespace suite
