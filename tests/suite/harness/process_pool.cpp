#include "process_pool.hpp"

#include "util.hpp"
#include "with_mpi.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>

namespace suite {
namespace {

void require_system(bool succeeded, const char *action) {
  if (succeeded) return;
  std::fprintf(stderr, "gpuwire-suite: cannot %s: %s\n", action, std::strerror(errno));
  _exit(1);
}

std::vector<char *> null_terminated(std::vector<std::string> &strings) {
  std::vector<char *> pointers;
  for (std::string &string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// This process's environment under `settings`, less the variables that would change what the cases expect.
std::vector<std::string> environment_with(const std::vector<std::string> &settings) {
  std::map<std::string, std::string> variables;
  const auto set = [&](const std::string &entry) { variables[entry.substr(0, entry.find('='))] = entry; };
  for (char **entry = environ; *entry; ++entry) set(*entry);
  for (const char *name : {"GPUWIRE_TIMEOUT_S", "GPUWIRE_ON_FAILURE", "GPUWIRE_HOST_ID", "NCCL_HOSTID",
                           "NCCL_MULTI_RANK_GPU_ENABLE"}) {
    variables.erase(name);
  }
  for (const std::string &entry : settings) set(entry);
  std::vector<std::string> entries;
  for (const auto &variable : variables) entries.push_back(variable.second);
  return entries;
}

int output_file() {
  const int file = memfd_create("suite-output", MFD_CLOEXEC);
  require_system(file >= 0 && fcntl(file, F_SETFL, O_APPEND) == 0, "make a file for output");
  return file;
}

pid_t spawn(std::vector<std::string> arguments, const std::vector<std::string> &settings, int output, int shared) {
  std::vector<std::string> environment = environment_with(settings);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  if (shared >= 0) posix_spawn_file_actions_adddup2(&actions, shared, shared_descriptor);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  pid_t pid = 0;
  errno = posix_spawn(&pid, arguments[0].c_str(), &actions, nullptr, null_terminated(arguments).data(),
                      null_terminated(environment).data());
  require_system(errno == 0, text("start ", arguments[0]).c_str());
  posix_spawn_file_actions_destroy(&actions);
  return pid;
}

bool is_stopped(pid_t pid) {
  std::string line;
  std::getline(std::ifstream(text("/proc/", pid, "/stat")), line);
  return contains(line, ") T ");
}

std::string describe_ending(int status) {
  if (WIFEXITED(status)) return text("exited with status ", WEXITSTATUS(status));
  return text("was ended by signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ")");
}

/// The largest value that any rank measured under each label.
std::string describe_figures(const SharedBlock &shared, int ranks) {
  std::map<std::string, const Figure *> largest;
  for (int rank = 0; rank < ranks; ++rank) {
    for (const Figure &figure : shared.slots[rank].progress.figures) {
      if (!figure.label[0]) continue;
      const Figure *&known = largest[figure.label];
      if (!known || figure.value > known->value) known = &figure;
    }
  }
  std::ostringstream line;
  line << std::fixed << std::setprecision(3);
  for (const auto &[label, figure] : largest) {
    line << (line.tellp() > 0 ? ", " : "") << label << ' ' << figure->value << ' ' << figure->unit;
  }
  return line.str();
}

std::string describe_ranks(const SharedBlock &shared, int ranks) {
  std::string lines;
  for (int rank = 0; rank < ranks; ++rank) {
    const Progress &progress = shared.slots[rank].progress;
    lines += text("rank ", rank);
    if (progress.gone) lines += " ended as planned\n";
    else if (progress.state == State::failed) lines += text(" FAILED: ", progress.message, "\n");
    else if (progress.state == State::running) lines += text(" was at or after ", progress.where, "\n");
    else lines += " finished\n";
  }
  return lines;
}

} // namespace

SharedBlock *SharedBlock::map(int descriptor) {
  void *address = mmap(nullptr, sizeof(SharedBlock), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  require_system(address != MAP_FAILED, "map the shared block");
  return static_cast<SharedBlock *>(address);
}

ProcessPool::ProcessPool(const Plan &plan, char **argv) : plan_(plan), argv_(argv) {
  descriptor_ = memfd_create("suite-shared", MFD_CLOEXEC);
  require_system(descriptor_ >= 0 && ftruncate(descriptor_, sizeof(SharedBlock)) == 0, "make the shared block");
  shared_ = SharedBlock::map(descriptor_);
}

ProcessPool::~ProcessPool() {
  remove_all();
  munmap(shared_, sizeof(SharedBlock));
  ::close(descriptor_);
}

std::vector<std::string> ProcessPool::prepare(int index) {
  processes_[index].output = output_file();
  RankSlot &slot = shared_->slots[index];
  slot.cases_started = slot.ending = slot.pid = 0;
  static const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<std::string> arguments = {program};
  for (char **argument = argv_ + 1; *argument; ++argument) arguments.push_back(*argument);
  arguments.insert(arguments.end(), {"--worker", text(index)});
  return arguments;
}

std::vector<std::string> ProcessPool::settings_of(int index, const Case &test) const {
  std::vector<std::string> settings = plan_.options.setup.environment(index, test.ranks);
  settings.insert(settings.end(), test.environment.begin(), test.environment.end());
  return settings;
}

void ProcessPool::start(int index, const Case &test) {
  std::vector<std::string> arguments = prepare(index);
  // A personality belongs to the thread, and its children inherit it.
  const int persona = personality(0xffffffff);
  if (test.fixed_addresses) personality(persona | ADDR_NO_RANDOMIZE);
  processes_[index].pid = spawn(arguments, settings_of(index, test), processes_[index].output, descriptor_);
  if (test.fixed_addresses) personality(persona);
  shared_->slots[index].pid = processes_[index].pid;
}

void ProcessPool::launch_with_mpi(const Case &test) {
  std::vector<std::string> command = mpi_launcher(plan_.options);
  const auto append = [&](const std::vector<std::string> &words) { command.insert(command.end(), words.begin(), words.end()); };
  for (int index = 0; index < test.ranks; ++index) {
    append({"-n", "1", "env"});
    append(settings_of(index, test));
    append(prepare(index));
    append({"--inherit", text(getpid(), ",", descriptor_, ",", processes_[index].output), ":"});
  }
  command.pop_back();
  launcher_.output = output_file();
  launcher_folder_ = std::filesystem::temp_directory_path() / "gpuwire-suite-XXXXXX";
  require_system(mkdtemp(launcher_folder_.data()), "make a folder for MPI's launcher");
  launcher_.pid = spawn(command, {"OMPI_MCA_orte_tmpdir_base=" + launcher_folder_}, launcher_.output, -1);
  launched_ = test.ranks;
  for (int index = 0; index < test.ranks; ++index) {
    if (!eventually(60, [&] { return (processes_[index].pid = shared_->slots[index].pid) != 0; })) {
      std::fprintf(stderr, "gpuwire-suite: MPI started no rank %d:\n%s", index, take_output(launcher_).c_str());
      kill(launcher_.pid, SIGTERM);
      _exit(1);
    }
  }
}

/// Leaves a dead rank of its own as a zombie, as a slow launcher would: the library must not take it for alive.
std::optional<int> ProcessPool::ending_of(int index) const {
  if (const int ending = shared_->slots[index].ending; launcher_.pid) {
    // The launcher may have killed the parent that would tell.
    if (ending == 0 && kill(processes_[index].pid, 0) != 0 && !eventually(1, [&] { return shared_->slots[index].ending != 0; })) {
      shared_->slots[index].ending = 1 + W_EXITCODE(0, SIGKILL);
    }
    return ending == 0 ? std::nullopt : std::optional(ending - 1);
  }
  siginfo_t info{};
  require_system(waitid(P_PID, processes_[index].pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0, "watch a rank");
  if (info.si_pid == 0) return std::nullopt;
  return info.si_code == CLD_EXITED ? W_EXITCODE(info.si_status, 0) : W_EXITCODE(0, info.si_status);
}

void ProcessPool::remove(int index) {
  Process &process = processes_[index];
  if (!process.pid) return;
  if (!ending_of(index)) kill(process.pid, SIGKILL);
  // A process that is stuck in a driver must not hang the run.
  eventually(10, [&] { return launcher_.pid ? ending_of(index).has_value() : waitpid(process.pid, nullptr, WNOHANG) != 0; });
  ::close(process.output);
  process = {};
}

void ProcessPool::remove_all() {
  for (int index = 0; index < max_ranks; ++index) {
    if (processes_[index].pid && !ending_of(index)) kill(processes_[index].pid, SIGKILL);
  }
  for (int index = 0; index < max_ranks; ++index) remove(index);
  if (!launcher_.pid) return;
  if (!eventually(1, [&] { return waitpid(launcher_.pid, nullptr, WNOHANG) != 0; })) {
    kill(launcher_.pid, SIGKILL);
    waitpid(launcher_.pid, nullptr, 0);
  }
  ::close(launcher_.output);
  launcher_ = {};
  std::error_code ignored;
  std::filesystem::remove_all(launcher_folder_, ignored);
}

void ProcessPool::note_endings(const Case &test) {
  for (int index = 0; index < (test.threads ? 1 : test.ranks); ++index) {
    Progress &progress = shared_->slots[index].progress;
    if (progress.gone || progress.state == State::failed) continue;
    const std::optional<int> ending = ending_of(index);
    if (!ending) continue;
    if (progress.announced_end == 1 + *ending) {
      progress.ended_at = now();
      progress.gone = true;
      progress.state = State::passed;
    } else {
      store_text(progress.message, text(describe_ending(*ending), " at or after ", progress.where).c_str());
      progress.state = State::failed;
    }
  }
}

void ProcessPool::suspend_if_asked(const Case &test) {
  Suspension &request = shared_->suspension;
  if (request.seconds == 0) return;
  for (int index = 0; index < test.ranks; ++index) kill(processes_[index].pid, SIGSTOP);
  for (int index = 0; index < test.ranks; ++index) {
    eventually(10, [&] { return is_stopped(processes_[index].pid) || ending_of(index); });
  }
  for (int index = 0; index < test.ranks; ++index) {
    if (!(request.killed_ranks >> index & 1)) continue;
    shared_->slots[index].progress.announced_end = 1 + W_EXITCODE(0, SIGKILL);
    kill(processes_[index].pid, SIGKILL);
    eventually(10, [&] { return ending_of(index).has_value(); });
  }
  sleep_for(request.seconds);
  request.resumed_at = now();
  request.seconds = 0;
  for (int index = 0; index < test.ranks; ++index) kill(processes_[index].pid, SIGCONT);
}

/// Returns false if the case hangs.
bool ProcessPool::await_ranks(const Case &test) {
  const auto any = [&](State state) {
    return std::any_of(shared_->slots, shared_->slots + test.ranks,
                       [&](const RankSlot &slot) { return slot.progress.state == state; });
  };
  const auto all_done = [&] {
    suspend_if_asked(test);
    note_endings(test);
    return !any(State::running);
  };
  const bool in_time = eventually(test.seconds + 10 * plan_.options.slack,
                                  [&] { return all_done() || any(State::failed) || any(State::unavailable); });
  // The first complaint may be a mere consequence of one that is about to come.
  if (any(State::failed)) eventually(0.3, all_done);
  return in_time;
}

std::string ProcessPool::take_output(const Process &process) {
  const int file = process.output;
  std::string output(lseek(file, 0, SEEK_END), '\0');
  const ssize_t length = pread(file, output.data(), output.size(), 0);
  require_system(length >= 0 && ftruncate(file, 0) == 0, "read a rank's output");
  output.resize(length);
  return output;
}

Outcome ProcessPool::run(size_t case_index) {
  const Case &test = plan_.cases[case_index];
  const int process_count = test.threads ? 1 : test.ranks;
  const double started = now();
  Outcome outcome;
  // MPI can neither add a rank nor replace one.
  if (launcher_.pid && launched_ != test.ranks) {
    outcome.details = close();
    remove_all();
    shared_->closing = false;
    if (!outcome.details.empty()) return outcome.state = State::failed, outcome;
  }
  shared_->case_index = case_index;
  new (&shared_->marks) Marks{};
  new (&shared_->suspension) Suspension{};
  for (int rank = 0; rank < test.ranks; ++rank) {
    store_text((new (&shared_->slots[rank].progress) Progress{})->where, "the start of its process");
  }
  if (!plan_.options.mpi.empty() && !launcher_.pid) launch_with_mpi(test);
  for (int index = 0; index < process_count; ++index) {
    if (!processes_[index].pid) start(index, test);
  }
  for (int index = 0; index < process_count; ++index) ++shared_->slots[index].cases_started;

  if (!await_ranks(test)) {
    outcome.state = State::failed;
    outcome.details = "the case hung\n";
  }
  outcome.seconds = now() - started;
  outcome.device_name = shared_->device_name;
  outcome.remark = describe_figures(*shared_, test.ranks);
  for (int rank = 0; rank < test.ranks; ++rank) {
    const Progress &progress = shared_->slots[rank].progress;
    outcome.state = std::max(outcome.state, progress.state.load());
    if (progress.state == State::skipped || progress.state == State::unavailable) outcome.remark = progress.message;
  }
  for (int index = 0; index < process_count; ++index) outcome.output += take_output(processes_[index]);
  for (const Case::Review &review : test.reviews) {
    if (outcome.state != State::passed) break;
    outcome.details = review(*shared_, test.ranks, outcome.output);
    if (outcome.details.empty()) continue;
    outcome.state = State::failed;
    outcome.details += '\n';
  }
  if (outcome.state == State::failed) outcome.details += describe_ranks(*shared_, test.ranks);

  if (outcome.state == State::failed && launcher_.pid) outcome.output += take_output(launcher_);
  if (outcome.state >= State::failed) remove_all();
  for (int index = 0; index < process_count; ++index) {
    if (shared_->slots[index].progress.gone) launcher_.pid ? remove_all() : remove(index);
  }
  return outcome;
}

std::string ProcessPool::close() {
  shared_->closing = true;
  const double deadline = now() + 30 + plan_.options.slack;
  std::string complaints;
  for (int index = 0; index < max_ranks; ++index) {
    if (!processes_[index].pid) continue;
    const Progress &progress = shared_->slots[index].progress;
    std::optional<int> ending;
    eventually(deadline - now(), [&] { return (ending = ending_of(index)) || progress.state == State::failed; });
    if (ending == 0) continue;
    const std::string what = progress.state == State::failed ? progress.message
                             : ending                        ? describe_ending(*ending)
                                                             : text("hung at or after ", progress.where);
    complaints += text("rank ", index, ", on its way out: ", what, "\n", take_output(processes_[index]));
  }
  return complaints;
}

} // namespace suite
