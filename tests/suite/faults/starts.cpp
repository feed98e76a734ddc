// A rank that fails or stalls in each step of create. The steps are the calls of the callback.
#include "../harness/process.hpp"
#include "../parts.hpp"
#include "fixture.hpp"

namespace suite {
namespace {

enum class StepFault {
  fails_before, // its callback fails without having taken part
  fails_after,  // its callback fails though the others' succeeded
  is_late,      // it stalls after the step until the others have reached the next, by timeout if need be
  stalls,       // it stalls after the step until the others have given up
  dies,
};

struct Resources {
  int threads, descriptors, segments;
};

/// NCCL, MPI and the driver keep threads and descriptors of their own, so with them only the library's are counted.
Resources resources(const Rank &rank) {
  if (rank.setup.host() && !rank.setup.mpi()) return {static_cast<int>(all_threads().size()), count_descriptors(), count_library_segments()};
  const std::vector<ThreadInfo> threads = library_threads();
  const auto ours = [&](const ThreadInfo &thread) { return !rank.setup.nccl() || !may_be_nccls(thread); };
  return {static_cast<int>(std::count_if(threads.begin(), threads.end(), ours)), 0, count_library_segments()};
}

void expect_nothing_left(Rank &rank, const Resources &before) {
  Resources after{};
  const bool clean = eventually(cleanup_limit + rank.options.slack, [&] {
    after = resources(rank);
    return after.threads <= before.threads && after.descriptors <= before.descriptors &&
           after.segments <= before.segments;
  });
  EXPECT(clean, "left behind: ", after.threads - before.threads, " threads, ", after.descriptors - before.descriptors,
         " descriptors, ", after.segments - before.segments, " segments");
}

/// Long enough for NCCL to start when all is well.
double create_timeout(const Rank &rank) { return rank.options.timeout * (rank.setup.gpu() ? 3 : 1); }

int count_steps(Rank &rank) {
  Creation creation = rank.creation();
  int steps = 0;
  creation.intercept = [&](int call, const std::function<int32_t()> &sum) {
    steps = call + 1;
    return sum();
  };
  rank.create(creation);
  return steps;
}

int32_t inject_step_fault(Rank &rank, StepFault fault, int step, const std::function<int32_t()> &sum) {
  const int32_t result = fault == StepFault::fails_before ? 1 : sum();
  rank.mark(Mark::fault);
  const double limit = 2 * rank.patience();
  switch (fault) {
  case StepFault::fails_before:
  case StepFault::fails_after: return 1;
  case StepFault::dies: rank.die_by_sigkill();
  case StepFault::is_late: eventually(limit, [&] { return rank.others_reached(step + 1); }); break;
  case StepFault::stalls:
    rank.withdraw_from_create();
    eventually(limit, [&] { return rank.others_reached(step + 2); });
    break;
  }
  return result;
}

/// A rank that drops out of create would leave the collectives of MPI_COMM_WORLD out of step for every later case.
gpuwire_mpi_table with_duplicate_made(Rank &rank, gpuwire_mpi_table table) {
  static uint64_t made = 0;
  EXPECT_EQUAL(table.duplicate(table.user, rank.patience(), &made), 0);
  table.duplicate = [](void *, double, uint64_t *duplicate) { return *duplicate = made, 0; };
  table.release = [](uint64_t) { return 0; };
  return table;
}

void fault_in_step(Rank &rank, StepFault fault, int step) {
  const During during("step ", step);
  const int victim = static_cast<int>((rank.seed % rank.size + step) % rank.size);
  const double timeout = create_timeout(rank);
  const Resources before = resources(rank);
  Creation creation = rank.creation();
  creation.config.timeout_s = timeout;
  gpuwire_mpi_table table;
  if (creation.config.mpi && fault != StepFault::is_late) {
    creation.config.mpi = &(table = with_duplicate_made(rank, *creation.config.mpi));
  }
  double last_step_at = 0;
  creation.intercept = [&](int call, const std::function<int32_t()> &sum) {
    if (call > 0) rank.expect_within("step", last_step_at, timeout + one_second);
    const int32_t result = rank.index == victim && call == step ? inject_step_fault(rank, fault, step, sum) : sum();
    last_step_at = now();
    return result;
  };
  rank.attempt(creation);
  rank.expect_within("step", last_step_at, timeout + one_second);
  const std::string error = creation.status == GPUWIRE_OK ? "" : gpuwire_last_error();
  const During outcome("a create that gave ", gpuwire_status_name(creation.status), " ", error);

  if (fault == StepFault::is_late) {
    EXPECT(rank.same_everywhere(hash(creation.status, hash_bytes(error.data(), error.size()))), "the verdicts differ");
    if (creation.status != GPUWIRE_OK) {
      // Where all ranks wait for each other, as in NCCL's init, none can be singled out; but none is blamed wrongly.
      expect_mention(error, text("rank ", victim, "|ranks"));
      EXPECT(gpuwire_last_culprit() == victim || gpuwire_last_culprit() == -1, "it blames ", gpuwire_last_culprit());
    }
  } else if (creation.status != GPUWIRE_OK) {
    EXPECT_STATUS(creation.status, GPUWIRE_ERR_CALLBACK);
  } else if (fault != StepFault::stalls) {
    // The last step succeeded here but not on the victim.
    EXPECT(rank.index != victim, "create succeeded though its callback failed");
    const double started = now();
    EXPECT(gpuwire_barrier(creation.comm) != GPUWIRE_OK, "a barrier without rank ", victim, " succeeded");
    rank.expect_within("next call", started, timeout + one_second);
    EXPECT_EQUAL(gpuwire_culprit(creation.comm), victim);
  }
  rank.barrier();
  EXPECT_OK(gpuwire_destroy(&creation.comm));
  expect_nothing_left(rank, before);
}

void fault_in_each_step(Rank &rank, StepFault fault) {
  const int steps = count_steps(rank);
  for (int step = 0; step < steps; ++step) fault_in_step(rank, fault, step);
}

// The callback really is given the timeout, and the late rank finds nobody.
void absent_from_create(Rank &rank) {
  Creation creation = rank.creation();
  creation.config.timeout_s = rank.options.timeout;
  creation.intercept = [&](int, const std::function<int32_t()> &sum) {
    if (rank.index != 0) return sum();
    rank.await(Mark::noticed, rank.size - 1);
    return 1;
  };
  rank.barrier();
  const double started = now();
  rank.attempt(creation);
  rank.mark(Mark::noticed);
  EXPECT_STATUS(creation.status, GPUWIRE_ERR_CALLBACK);
  rank.expect_within("gave up", started, rank.options.timeout + one_second);
}

void no_such_interface(Rank &rank) {
  const Resources before = resources(rank);
  std::optional<ScopedVariable> interface;
  if (rank.index == 1) interface.emplace("GPUWIRE_SOCKET_IFNAME", "nosuchlink");
  Creation creation = rank.creation();
  rank.attempt(creation);
  EXPECT(creation.status != GPUWIRE_OK && rank.same_everywhere(creation.status), "the ranks did not all fail alike");
  expect_mention(gpuwire_last_error(), "GPUWIRE_SOCKET_IFNAME");
  EXPECT_EQUAL(gpuwire_last_culprit(), 1);
  expect_nothing_left(rank, before);
}

} // namespace

void plan_starts(Plan &plan) {
  const std::pair<const char *, StepFault> faults[] = {{"stalls", StepFault::stalls},
                                                       {"is-late", StepFault::is_late},
                                                       {"callback-fails-after", StepFault::fails_after},
                                                       {"callback-fails-before", StepFault::fails_before}};
  for (const auto &[name, kind] : faults) {
    plan.add(text("create/", name), [fault = kind](Rank &rank) { fault_in_each_step(rank, fault); }).lasting(120);
  }
  // A rank can die only once, so each step is a case; they are counted from the end, where most is at stake.
  for (int from_end = 1; from_end <= 3; ++from_end) {
    plan.add(text("create/dies/step-", from_end, "-from-the-end"),
             [from_end](Rank &rank) { fault_in_step(rank, StepFault::dies, count_steps(rank) - from_end); });
  }
  plan.add("create/absent", absent_from_create);
  if (plan.options.setup.several_hosts()) plan.add("create/no-such-interface", no_such_interface);
}

} // namespace suite
