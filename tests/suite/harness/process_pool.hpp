// The processes that run one case after another. Starting one with CUDA takes seconds, so they are kept.
#pragma once

#include "plan.hpp"

#include <optional>

namespace suite {

struct Outcome {
  State state = State::passed;
  double seconds = 0;
  std::string remark;  // the measured figures, or the reason for a skip
  std::string details; // on a failure, what each rank said or where it was
  std::string output;  // what the ranks wrote
  std::string device_name;
};

class ProcessPool {
public:
  ProcessPool(const Plan &plan, char **argv);
  ~ProcessPool();
  ProcessPool(const ProcessPool &) = delete;
  ProcessPool &operator=(const ProcessPool &) = delete;

  /// After any outcome but a pass or a skip, the processes are killed and the next case gets new ones.
  Outcome run(size_t case_index);
  /// Lets the processes destroy what they hold and return from main. Returns a complaint, or nothing.
  std::string close();

private:
  struct Process {
    pid_t pid = 0;
    int output = -1;
  };

  /// Makes the file for a rank's output, and gives its command line.
  std::vector<std::string> prepare(int index);
  std::vector<std::string> settings_of(int index, const Case &test) const;
  void start(int index, const Case &test);
  void launch_with_mpi(const Case &test);
  void remove_all();
  std::optional<int> ending_of(int index) const;
  void remove(int index);
  void note_endings(const Case &test);
  void suspend_if_asked(const Case &test);
  bool await_ranks(const Case &test);
  static std::string take_output(const Process &process);

  const Plan &plan_;
  char **argv_;
  int descriptor_;
  SharedBlock *shared_;
  Process processes_[max_ranks];
  /// MPI's launcher, if it has started the processes, and how many.
  Process launcher_;
  int launched_ = 0;
  /// Launches of Open MPI that start together race to make the folder that they share, and the loser fails.
  std::string launcher_folder_;
};

} // namespace suite
