// The main loop of a rank's process.
#include "rank.hpp"
#include "with_mpi.hpp"

#include <execinfo.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstring>

namespace suite {
namespace {

void print_backtrace(int signal) {
  char thread[16] = "";
  prctl(PR_GET_NAME, thread);
  const char *const parts[] = {"segmentation fault in thread \"", thread, "\":\n"};
  for (const char *part : parts) {
    if (write(STDERR_FILENO, part, std::strlen(part)) < 0) break;
  }
  void *frames[64];
  backtrace_symbols_fd(frames, backtrace(frames, static_cast<int>(std::size(frames))), STDERR_FILENO);
  // The handler has been reset, so the process still ends with this signal.
  raise(signal);
}

void report_crashes() {
  // The first call loads the unwinder, which a signal handler could not do safely.
  void *frame = nullptr;
  backtrace(&frame, 1);
  struct sigaction action {};
  action.sa_handler = print_backtrace;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_ONSTACK);
  sigaction(SIGSEGV, &action, nullptr);
}

void run_body(const Plan &plan, SharedBlock &shared, int index, Device &device, Comm &kept) {
  const Case &test = plan.cases[shared.case_index];
  Progress &progress = shared.slots[index].progress;
  if (index == 0) store_text(shared.device_name, device.name.c_str());
  // The kept communicator serves only cases with the usual ranks, and would not survive a later case's death.
  const bool keeps = test.ranks == plan.options.ranks && !test.threads && plan.options.part != "faults";
  Comm for_this_case;
  Comm &comm = keeps ? kept : for_this_case;
  Rank rank(plan.options, shared, test, index, device, comm);
  State state = State::passed;
  try {
    rank.barrier();
    test.body(rank);
  } catch (const Skip &skip) {
    store_text(progress.message, skip.reason.c_str());
    state = State::skipped;
  } catch (const std::exception &error) {
    fail(error.what());
  }
  if (comm.handle) {
    rank.barrier();
    EXPECT_OK(gpuwire_check(comm));
  }
  if (for_this_case.handle) for_this_case.destroy();
  progress.state = state;
}

void run_on_threads(const Plan &plan, SharedBlock &shared) {
  std::vector<std::thread> threads;
  for (int index = 0; index < plan.cases[shared.case_index].ranks; ++index) {
    threads.emplace_back([&, index] {
      report_to(shared.slots[index].progress);
      shared.slots[index].pid = getpid();
      Device device(plan.options, index);
      device.may_free = false;
      Comm unused;
      run_body(plan, shared, index, device, unused);
    });
  }
  for (std::thread &thread : threads) thread.join();
}

} // namespace

int serve_as_worker(const Plan &plan) {
  if (!plan.options.mpi.empty()) become_rank_of_launcher(plan.options);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  report_crashes();
  SharedBlock &shared = *SharedBlock::map(shared_descriptor);
  close(shared_descriptor);
  const int index = plan.options.worker;
  RankSlot &slot = shared.slots[index];
  report_to(slot.progress);
  if (!plan.options.mpi.empty()) start_mpi(plan.options);

  std::optional<Device> device;
  Comm kept;
  for (uint64_t done = 0;; ++done) {
    eventually(INFINITY, [&] { return slot.cases_started > done || shared.closing; });
    if (shared.closing) {
      // The kept communicator outlives MPI.
      TRACED(end_mpi());
      return 0;
    }
    if (plan.cases[shared.case_index].threads) {
      run_on_threads(plan, shared);
      continue;
    }
    if (!device) device.emplace(plan.options, index);
    run_body(plan, shared, index, *device, kept);
  }
}

} // namespace suite
