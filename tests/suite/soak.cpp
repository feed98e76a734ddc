// Faults at random moments, some after a disturbance that must do no harm. Each is a case whose name and seed decide
// all else, so a filter repeats it.
#include "faults/broken_stderr.hpp"
#include "faults/control_links.hpp"
#include "faults/fixture.hpp"
#include "faults/forks.hpp"
#include "harness/every_operation.hpp"
#include "harness/reduction.hpp"
#include "parts.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <memory>

namespace suite {
namespace {

enum class Fault { kill, exit, abort, stop, stall, mismatch, none };
constexpr const char *fault_names[] = {"kill", "exit", "abort", "stop", "stall", "mismatch", "no-fault"};

enum class Disturbance { none, suspension, fork, stuck_stderr, link_reset };
constexpr const char *disturbance_names[] = {"", "/suspension", "/fork", "/stuck-stderr", "/link-reset"};

/// A time loop, and at most one disturbance and one fault in it.
class SoakRun {
public:
  SoakRun(Rank &rank, Fault fault, Disturbance disturbance)
      : rank_(rank), fault_(fault), disturbance_(disturbance), random_(rank.seed),
        fixture_(rank, ends_by_timeout() || fault == Fault::mismatch ? rank.options.timeout : long_timeout),
        bytes_(random_.size_up_to_bits(23)), ring_(rank, fixture_.comm, bytes_),
        wrong_(rank, fixture_.comm, {rank.right, (bytes_ + 1 + random_.below(2 * bytes_)) % (2 * bytes_ + 1)},
               {rank.left, bytes_}),
        reducer_(rank, fixture_.comm, {random_.size_up_to_bits(14), GPUWIRE_FLOAT64, GPUWIRE_SUM, random_.one_in(2)}),
        // With either, more than one pair of ranks would be affected by the wrong message.
        reduces_(random_.one_in(2) && fault != Fault::mismatch),
        committed_(random_.one_in(2) && fault != Fault::mismatch), fault_round_(random_.between(0, 6)),
        fault_delay_(1e-6 * static_cast<double>(random_.size_up_to_bits(16))) {}

  void run() {
    if (reduces_) EXPECT_OK(gpuwire_warm_up_all(fixture_.comm));
    ring_.group.commit_if(committed_);
    if (random_.one_in(2) && fault_ != Fault::mismatch) {
      const NamedOperation &named = every_operation()[random_.below(every_operation().size())];
      extra_ = named.make(rank_, fixture_.comm, random_.size_up_to_bits(14));
      // This round makes the connections, before any short timeout.
      extra_->run(0);
    }
    if (disturbance_ != Disturbance::none) run_through_disturbance();
    if (fault_ == Fault::none) return fixture_.end_healthy();
    fixture_.arm();
    std::thread injector;
    if (fixture_.is_victim) injector = std::thread([this] { inject_asynchronously(); });
    gpuwire_status status = GPUWIRE_OK;
    for (int round = 0; status == GPUWIRE_OK; ++round) status = step(round);
    if (injector.joinable()) injector.join();
    judge(status);
    fixture_.end();
    ring_.expect_guards();
    wrong_.expect_guards();
    if (extra_) extra_->expect_guards();
  }

private:
  bool ends_by_timeout() const { return fault_ == Fault::stop || fault_ == Fault::stall; }

  void run_through_disturbance() {
    if (disturbance_ == Disturbance::stuck_stderr) stuck_stderr_.emplace(BrokenStderr::Kind::full);
    // This round makes the connections, before any short timeout.
    ring_.run(-1);
    const double timeout = disturbance_ == Disturbance::suspension ? 2 * rank_.options.timeout : rank_.patience();
    EXPECT_OK(gpuwire_set_timeout(fixture_.comm, timeout));
    rank_.barrier();
    std::thread disturber([&] {
      if (fixture_.is_victim) disturb(timeout);
      rank_.mark(Mark::released);
    });
    // The rounds count down, so that none has the data of a round with the fault.
    int round = -2;
    do {
      for (int more = 0; more < 3; ++more, --round) {
        ring_.run(round);
        if (reduces_) EXPECT_OK(reducer_.attempt(round));
        if (extra_) extra_->run(round);
      }
    } while (!rank_.true_everywhere(rank_.marked(Mark::released, rank_.size)));
    disturber.join();
  }

  /// A stuck standard error and an idle child last until the end of the case.
  void disturb(double timeout) {
    sleep_for(1e-6 * static_cast<double>(random_.size_up_to_bits(14)));
    if (disturbance_ == Disturbance::suspension) {
      rank_.suspend_job(random_.one_in(3) ? 0.1 * random_.between(1, 9) : timeout + 0.3);
    } else if (disturbance_ == Disturbance::fork) {
      fork_child_that_destroys(fixture_, ring_.group);
      idle_child_.reset(new Child(fork_idle_child(rank_)));
    } else if (disturbance_ == Disturbance::link_reset) {
      EXPECT(break_control_links(random_.one_in(2) ? Break::reset : Break::close) > 0, "no control link was found");
      // A false alarm would take a moment.
      if (fault_ == Fault::none) sleep_for(0.5);
    }
  }

  void inject_asynchronously() {
    if (fault_ != Fault::kill && fault_ != Fault::abort && fault_ != Fault::stop) return;
    sleep_for(fault_delay_);
    rank_.mark(Mark::fault);
    if (fault_ == Fault::kill) rank_.die_by_sigkill();
    if (fault_ == Fault::abort) EXPECT_OK(gpuwire_abort(fixture_.comm, "soaked"));
    if (fault_ == Fault::stop) kill(getpid(), SIGSTOP);
  }

  gpuwire_status step(int round) {
    const bool due = fixture_.is_victim && round == fault_round_;
    if (due && (fault_ == Fault::stall || fault_ == Fault::mismatch)) rank_.mark(Mark::fault);
    if (due && fault_ == Fault::stall) rank_.await(Mark::noticed, rank_.size - 1);
    const Transfer &transfer = due && fault_ == Fault::mismatch ? wrong_ : ring_;
    gpuwire_status status = transfer.post(round);
    if (due && fault_ == Fault::exit) {
      sleep_for(fault_delay_ / 10);
      rank_.announce_exit(0);
      rank_.mark(Mark::fault);
      std::exit(0);
    }
    if (status == GPUWIRE_OK) status = transfer.finish(round);
    const bool got_wrong_message = fault_ == Fault::mismatch && rank_.left == fixture_.victim && round == fault_round_;
    EXPECT(status != GPUWIRE_OK || !got_wrong_message, "a message of the wrong size was received with OK");
    if (status == GPUWIRE_OK && extra_) status = extra_->attempt(round);
    return status == GPUWIRE_OK && reduces_ ? reducer_.attempt(round) : status;
  }

  void judge(gpuwire_status status) {
    const int victim = fixture_.victim;
    if (fault_ == Fault::mismatch) {
      const int other_end = fixture_.is_victim ? rank_.right : victim;
      fixture_.expect(status, {GPUWIRE_ERR_MISMATCH, other_end}, fixture_.timeout + one_second);
    } else if (!ends_by_timeout()) {
      const Verdict verdict = fixture_.is_victim ? Verdict{GPUWIRE_ERR_ABORTED, victim} : fixture_.lost(victim);
      fixture_.expect(status, verdict, one_second);
    } else if (fixture_.is_victim) {
      fixture_.expect_untimed(status, fixture_.timed_out_on(victim));
    } else {
      fixture_.expect(status, fixture_.timed_out_on(victim), fixture_.timeout + one_second);
      rank_.await(Mark::noticed, rank_.size - 1);
      if (fault_ == Fault::stop && rank_.left == victim) kill(rank_.pid_of(victim), SIGCONT);
    }
  }

  Rank &rank_;
  const Fault fault_;
  const Disturbance disturbance_;
  std::optional<BrokenStderr> stuck_stderr_;
  std::unique_ptr<Child> idle_child_;
  Random random_;
  Fixture fixture_;
  const size_t bytes_;
  const Transfer ring_, wrong_;
  Reducer reducer_;
  std::unique_ptr<Operation> extra_;
  const bool reduces_, committed_;
  const int fault_round_;
  const double fault_delay_;
};

} // namespace

void plan_soak(Plan &plan) {
  const Options &options = plan.options;
  Random random(options.seed);
  const int count = options.count > 0 ? options.count : options.rounds(1000, 100, 100);
  for (int number = 0; number < count; ++number) {
    // Half are disturbed, and a quarter of those have no fault. Only ranks on different hosts have links to reset.
    const int disturbance = random.one_in(2) ? 0 : random.between(1, options.setup.several_hosts() ? 4 : 3);
    const size_t faults = static_cast<size_t>(Fault::none);
    const size_t fault = disturbance > 0 && random.one_in(4) ? faults : random.below(faults);
    plan.add(text("soak/", std::setw(4), std::setfill('0'), number, "/", fault_names[fault],
                  disturbance_names[disturbance]),
             [=](Rank &rank) { SoakRun(rank, static_cast<Fault>(fault), static_cast<Disturbance>(disturbance)).run(); })
        .with_ranks(random.between(2, options.ranks));
  }
}

} // namespace suite
