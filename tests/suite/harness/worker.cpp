// The main loop of a rank's process.
#include "rank.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

namespace suite {
namespace {

void run_body(const Plan &plan, Board &board, int index, Device &device, Comm &kept) {
  const Case &test = plan.cases[board.case_index];
  Progress &progress = board.seats[index].progress;
  if (index == 0) store_text(board.device_name, device.name.c_str());
  // The kept communicator serves only cases with the usual ranks.
  Comm for_this_case;
  Comm &shared = test.ranks == plan.options.ranks && !test.threads ? kept : for_this_case;
  Rank rank(plan.options, board, test, index, device, shared);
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
  if (shared.handle) {
    rank.barrier();
    EXPECT_OK(gpuwire_check(shared));
  }
  if (for_this_case.handle) for_this_case.destroy();
  progress.state = state;
}

void run_on_threads(const Plan &plan, Board &board) {
  std::vector<std::thread> threads;
  for (int index = 0; index < plan.cases[board.case_index].ranks; ++index) {
    threads.emplace_back([&, index] {
      report_to(board.seats[index].progress);
      board.seats[index].pid = getpid();
      Device device(plan.options, index);
      device.may_free = false;
      Comm unused;
      run_body(plan, board, index, device, unused);
    });
  }
  for (std::thread &thread : threads) thread.join();
}

} // namespace

int serve_as_worker(const Plan &plan) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Board &board = *Board::map(board_descriptor);
  close(board_descriptor);
  const int index = plan.options.worker;
  Seat &seat = board.seats[index];
  report_to(seat.progress);

  std::optional<Device> device;
  Comm kept;
  for (uint64_t done = 0;; ++done) {
    eventually(INFINITY, [&] { return seat.order > done || board.closing; });
    if (board.closing) return 0;
    if (plan.cases[board.case_index].threads) {
      run_on_threads(plan, board);
      continue;
    }
    if (!device) device.emplace(plan.options, index);
    run_body(plan, board, index, *device, kept);
  }
}

} // namespace suite
