#include "harness.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <set>

namespace cases {

constexpr int max_ranks = 4;
constexpr size_t max_words = 8192;
constexpr unsigned case_limit_s = 30;

// Shared by the ranks of one case. Rounds alternate between two pages, since a rank is at most one round ahead.
struct Board {
  std::atomic<uint64_t> rounds[max_ranks];
  uint64_t words[2][max_ranks][max_words];
};

namespace {

struct Case {
  std::string name;
  int ranks;
  std::function<void(Rank &)> body;
};

std::vector<Case> all_cases;
int this_rank = -1;
const char *hidden_library = nullptr;
std::atomic<bool> threads_are_forbidden{false};

std::vector<std::string> entries_of(const std::string &folder) {
  std::vector<std::string> paths;
  DIR *listing = opendir(folder.c_str());
  while (const dirent *entry = readdir(listing)) {
    if (entry->d_name[0] != '.') paths.push_back(folder + "/" + entry->d_name);
  }
  closedir(listing);
  return paths;
}

[[noreturn]] void run_rank(const Case &test, Board &board, int number) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(case_limit_s);
  this_rank = number;
  Rank rank(board, number, test.ranks);
  test.body(rank);
  rank.barrier();
  _exit(0);
}

bool passes(const Case &test) {
  void *board = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(board != MAP_FAILED);
  std::set<pid_t> running;
  for (int number = 0; number < test.ranks; ++number) {
    const pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) run_rank(test, *static_cast<Board *>(board), number);
    running.insert(pid);
  }
  bool passed = true;
  while (!running.empty()) {
    int status = 0;
    running.erase(wait(&status));
    if (status == 0 || !passed) continue;
    if (WIFSIGNALED(status)) std::printf("a rank ended with: %s\n", strsignal(WTERMSIG(status)));
    passed = false;
    for (const pid_t pid : running) kill(pid, SIGKILL);
  }
  munmap(board, sizeof(Board));
  return passed;
}

// The user's own settings must not change what a case expects.
void clear_settings() {
  std::vector<std::string> names;
  for (char **entry = environ; *entry; ++entry) names.emplace_back(*entry, std::strcspn(*entry, "="));
  for (const std::string &name : names) {
    for (const char *prefix : {"GPUWIRE_", "NCCL_", "STANDIN_"}) {
      if (name.rfind(prefix, 0) == 0 && name != "GPUWIRE_LOG") unsetenv(name.c_str());
    }
  }
  set("GPUWIRE_SOCKET_IFNAME", "lo");
  // Replacing a variable, unlike adding one, is safe while other threads read the environment.
  script("");
}

}  // namespace

void check(bool condition, const std::string &what, const char *file, int line) {
  if (condition) return;
  std::printf("%s:%d: rank %d: failed: %s\n  last error: %s\n", file, line, this_rank, what.c_str(),
              gpuwire_last_error());
  _exit(1);
}

void check_equal(long actual, long expected, const char *what, const char *file, int line) {
  check(actual == expected, what + (" is " + std::to_string(actual) + ", not " + std::to_string(expected)), file, line);
}

void check_mentions(const std::string &text, const std::vector<std::string> &phrases) {
  for (const std::string &phrase : phrases) {
    check(text.find(phrase) != std::string::npos, "\"" + phrase + "\" is not in: " + text, __FILE__, __LINE__);
  }
}

bool Rank::sum(uint64_t *words, size_t count, double timeout_s) {
  CHECK(count <= max_words);
  auto &page = board_.words[rounds_ % 2];
  std::copy_n(words, count, page[number]);
  board_.rounds[number] = ++rounds_;
  const Stopwatch watch;
  for (int other = 0; other < size; ++other) {
    if (!suite::eventually(timeout_s - watch.seconds(), [&] { return board_.rounds[other] >= rounds_; })) return false;
    for (size_t i = 0; i < count && other != number; ++i) words[i] += page[other][i];
  }
  return true;
}

void Rank::barrier() { CHECK(sum(nullptr, 0, case_limit_s)); }

bool Rank::is_same_everywhere(const std::string &text) {
  const uint64_t own = std::hash<std::string>()(text);
  uint64_t total = own;
  CHECK(sum(&total, 1, case_limit_s));
  return total == own * static_cast<uint64_t>(size);
}

gpuwire_status Rank::create(const gpuwire_config &config, gpuwire_comm **comm) {
  const auto callback = [](uint64_t *words, size_t count, double timeout_s, void *user) -> int32_t {
    Rank &rank = *static_cast<Rank *>(user);
    ++rank.callbacks;
    return rank.sum(words, count, timeout_s) ? 0 : 1;
  };
  barrier();
  return gpuwire_create(number, size, callback, this, &config, comm);
}

void add_case(const std::string &name, int ranks, std::function<void(Rank &)> body) {
  CHECK(ranks <= max_ranks);
  all_cases.push_back({name, ranks, std::move(body)});
}

void set(const char *variable, const std::string &value) { setenv(variable, value.c_str(), 1); }

void script(const std::string &faults) { set("STANDIN_FAULTS", faults); }

void hide_library(const char *name) { hidden_library = name; }

void forbid_new_threads() { threads_are_forbidden = true; }

void make_context_current(int device) {
  CUcontext context = nullptr;
  CHECK_EQUAL(cuInit(0), CUDA_SUCCESS);
  CHECK_EQUAL(cuDevicePrimaryCtxRetain(&context, device), CUDA_SUCCESS);
  CHECK_EQUAL(cuCtxSetCurrent(context), CUDA_SUCCESS);
}

bool has_context_on(int device) {
  unsigned flags = 0;
  int active = 0;
  CHECK_EQUAL(cuDevicePrimaryCtxGetState(device, &flags, &active), CUDA_SUCCESS);
  return active != 0;
}

gpuwire_config config_for(int32_t transport, double timeout_s) {
  gpuwire_config config{};
  config.struct_size = sizeof config;
  config.transport = transport;
  config.timeout_s = timeout_s;
  return config;
}

Holdings Holdings::now() {
  Holdings held{0, 0, 0, standin::live_objects()};
  for (const std::string &task : entries_of("/proc/self/task")) {
    std::string name;
    if (std::ifstream(task + "/comm") >> name && name != "standin-stream") ++held.threads;
  }
  for (const std::string &link : entries_of("/proc/self/fd")) {
    char target[64] = {};
    // The only pipe is that of NCCL's exit handler, which lasts as long as the process.
    if (readlink(link.c_str(), target, sizeof target - 1) < 0 || std::strstr(target, "pipe:")) continue;
    ++(std::strstr(target, "[eventfd]") ? held.event_descriptors : held.descriptors);
  }
  return held;
}

void Holdings::check_restored(bool a_call_never_returned) const {
  const size_t workers = a_call_never_returned ? 2 : 0;
  // A thread stays listed for a moment after it has been joined.
  CHECK(soon([&] { return now().threads <= threads + workers; }));
  CHECK_EQUAL(now().descriptors, descriptors);
  if (a_call_never_returned) return;
  CHECK_EQUAL(now().event_descriptors, event_descriptors);
  CHECK_EQUAL(now().gpu_objects, gpu_objects);
}

ConfigurationFile::ConfigurationFile(const std::string &content) : descriptor_(memfd_create("nccl.conf", 0)) {
  CHECK_EQUAL(write(descriptor_, content.data(), content.size()), content.size());
  set("NCCL_CONF_FILE", "/proc/self/fd/" + std::to_string(descriptor_));
}

ConfigurationFile::~ConfigurationFile() { close(descriptor_); }

}  // namespace cases

// These two take the place of the C library's, for libgpuwire too.
extern "C" void *dlopen(const char *name, int flags) noexcept {
  static const auto next = reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"));
  const bool hidden = name && cases::hidden_library && std::strstr(name, cases::hidden_library);
  return next(hidden ? (std::string("/dev/null/") + name).c_str() : name, flags);
}

extern "C" int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                              void *argument) noexcept {
  static const auto next = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return cases::threads_are_forbidden ? EAGAIN : next(thread, attributes, body, argument);
}

// Runs the cases whose names contain the argument.
int main(int argc, char **argv) {
  using namespace cases;
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  clear_settings();
  add_model_cases();
  add_driver_model_cases();
  add_cluster_model_cases();
  add_abort_model_cases();
  add_start_cases();
  add_interface_cases();
  add_failure_cases();
  add_abort_cases();
  add_cluster_cases();
  add_direct_cases();
  add_callers_graph_cases();
  add_blocking_cases();
  add_page_table_cases();
  add_upload_cases();
  int ran = 0, failed = 0;
  for (const Case &test : all_cases) {
    if (argc > 1 && test.name.find(argv[1]) == std::string::npos) continue;
    const Stopwatch watch;
    const bool passed = passes(test);
    std::printf("%s %s (%.1f s)\n", passed ? "ok    " : "FAILED", test.name.c_str(), watch.seconds());
    ++ran;
    failed += !passed;
  }
  std::printf("%d cases, %d failed\n", ran, failed);
  return ran == 0 || failed > 0;
}
