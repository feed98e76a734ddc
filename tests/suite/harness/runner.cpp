// Hands the cases to pools of processes and prints the results. This process never touches CUDA.
#include "process_pool.hpp"
#include "util.hpp"

#include <cstdlib>
#include <mutex>

namespace suite {
namespace {

void print_indented(const std::string &lines, const char *margin) {
  constexpr size_t most_lines = 200;
  const std::vector<std::string> all = split(lines, '\n');
  const size_t first = all.size() > most_lines ? all.size() - most_lines : 0;
  if (first > 0) std::printf("%s(%zu earlier lines)\n", margin, first);
  for (size_t line = first; line < all.size(); ++line) std::printf("%s%s\n", margin, all[line].c_str());
}

class Runner {
public:
  Runner(const Plan &plan, char **argv) : plan_(plan), options_(plan.options), argv_(argv) {}

  int run() {
    const double started = now();
    std::vector<std::thread> jobs;
    for (int job = 0; job < options_.jobs; ++job) jobs.emplace_back([this] { work(); });
    for (std::thread &job : jobs) job.join();

    if (!unavailable_.empty()) {
      std::printf("%s cannot run here: %s\n", options_.setup.name, unavailable_.c_str());
      const char *required = std::getenv("GPUWIRE_TEST_REQUIRE_GPU");
      return failed_ > 0 || (required && std::string(required) == "1") ? 1 : 77;
    }
    std::printf("%s on %s%s, %d ranks, seed %s, %.1f s\n", options_.part.c_str(), options_.setup.name,
                device_name_.empty() ? "" : (" (" + device_name_ + ")").c_str(), options_.ranks,
                text(options_.seed).c_str(), now() - started);
    if (next_ < plan_.cases.size()) std::printf("%zu cases were not run\n", plan_.cases.size() - next_);
    std::printf("%d passed, %d failed, %d skipped\n", passed_, failed_, skipped_);
    return failed_ > 0 ? 1 : 0;
  }

private:
  std::optional<size_t> take_case() {
    const std::lock_guard<std::mutex> lock(mutex_);
    const bool given_up = !unavailable_.empty() || (options_.max_failures > 0 && failed_ >= options_.max_failures);
    if (given_up || next_ == plan_.cases.size()) return std::nullopt;
    return next_++;
  }

  void work() {
    ProcessPool kept(plan_, argv_);
    while (const std::optional<size_t> index = take_case()) {
      const Case &test = plan_.cases[*index];
      if (test.isolated) {
        ProcessPool own(plan_, argv_);
        record(test.name, own.run(*index));
        close(own);
      } else {
        record(test.name, kept.run(*index));
      }
    }
    close(kept);
  }

  void close(ProcessPool &pool) {
    Outcome outcome;
    outcome.state = State::failed;
    outcome.details = pool.close();
    if (!outcome.details.empty()) record("(ending the ranks)", outcome);
  }

  void record(const std::string &name, const Outcome &outcome) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (outcome.state == State::unavailable) {
      unavailable_ = outcome.remark;
      return;
    }
    if (!outcome.device_name.empty()) device_name_ = outcome.device_name;
    const bool failed = outcome.state == State::failed, skipped = outcome.state == State::skipped;
    ++(failed ? failed_ : skipped ? skipped_ : passed_);
    if (options_.quiet && !failed && !skipped) return;
    std::printf("%-4s %-52s %6.2f s%s%s\n", failed ? "FAIL" : skipped ? "skip" : "ok", name.c_str(), outcome.seconds,
                outcome.remark.empty() ? "" : "  ", outcome.remark.c_str());
    print_indented(outcome.details, "       ");
    if (failed || options_.verbose) print_indented(outcome.output, "       | ");
    std::fflush(stdout);
  }

  const Plan &plan_;
  const Options &options_;
  char **argv_;
  std::mutex mutex_;
  size_t next_ = 0;
  int passed_ = 0, failed_ = 0, skipped_ = 0;
  std::string unavailable_, device_name_;
};

} // namespace

int run_plan(const Plan &plan, char **argv) { return Runner(plan, argv).run(); }

} // namespace suite
