#include "process.hpp"

#include "expect.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace suite {
namespace {

std::vector<int> numbered_entries(const char *folder) {
  std::vector<int> numbers;
  for (const auto &entry : std::filesystem::directory_iterator(folder)) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  return numbers;
}

std::vector<std::string> lines_of(const std::string &path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

size_t kilobyte_field(const char *path, const std::string &label) {
  for (const std::string &line : lines_of(path)) {
    if (line.rfind(label, 0) == 0) return std::stoull(line.substr(label.size())) * KiB;
  }
  fail(text(path, " has no ", label));
}

void set_variable(const char *name, const char *value) {
  if ((value ? setenv(name, value, 1) : unsetenv(name)) != 0) fail(text("cannot set ", name));
}

} // namespace

double ThreadInfo::cpu_seconds() const {
  // Linux's encoding of a thread's CPU clock; pthread_getcpuclockid needs a pthread_t, which we lack.
  const auto clock = static_cast<clockid_t>(~static_cast<unsigned>(id) << 3 | 6);
  timespec time{};
  if (clock_gettime(clock, &time) != 0) return 0;
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

std::vector<ThreadInfo> all_threads() {
  std::vector<ThreadInfo> threads;
  for (const int id : numbered_entries("/proc/self/task")) {
    for (const std::string &name : lines_of(text("/proc/self/task/", id, "/comm"))) threads.push_back({id, name});
  }
  return threads;
}

std::vector<ThreadInfo> library_threads() {
  std::vector<ThreadInfo> threads;
  for (const ThreadInfo &thread : all_threads()) {
    if (thread.name.rfind("gpuwire-", 0) == 0 && thread.name != "gpuwire-suite") threads.push_back(thread);
  }
  return threads;
}

bool may_be_nccls(const ThreadInfo &thread) { return thread.name == "gpuwire-nccl"; }

int count_descriptors() { return static_cast<int>(numbered_entries("/proc/self/fd").size()); }

int count_network_sockets() {
  int count = 0;
  for (const int descriptor : numbered_entries("/proc/self/fd")) {
    int domain = 0;
    socklen_t length = sizeof domain;
    if (getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &domain, &length) != 0) continue;
    count += domain == AF_INET || domain == AF_INET6;
  }
  return count;
}

int count_mappings() { return static_cast<int>(lines_of("/proc/self/maps").size()); }

int count_library_segments() {
  std::vector<std::string> names = lines_of("/proc/self/maps");
  for (const int descriptor : numbered_entries("/proc/self/fd")) {
    std::error_code closed_meanwhile;
    names.push_back(std::filesystem::read_symlink(text("/proc/self/fd/", descriptor), closed_meanwhile));
  }
  const auto is_segment = [](const std::string &name) { return contains(name, "memfd:gpuwire"); };
  return static_cast<int>(std::count_if(names.begin(), names.end(), is_segment));
}

size_t resident_bytes() { return kilobyte_field("/proc/self/status", "VmRSS:"); }

size_t mapped_bytes() { return kilobyte_field("/proc/self/status", "VmSize:"); }

size_t available_host_bytes() { return kilobyte_field("/proc/meminfo", "MemAvailable:"); }

GrowthMeter::GrowthMeter(const Device &device, int rounds) : device_(device), interval_(std::max(1, rounds / 20)) {}

void GrowthMeter::after_round(int round) {
  if ((round + 1) % interval_ != 0) return;
  host_.push_back(static_cast<double>(resident_bytes()));
  if (device_.gpu) gpu_.push_back(-static_cast<double>(device_.free_bytes()));
}

double GrowthMeter::steady_step(const std::vector<double> &samples) const {
  if (samples.size() < 2) return 0;
  std::vector<double> steps;
  for (size_t index = 1; index < samples.size(); ++index) steps.push_back(samples[index] - samples[index - 1]);
  std::sort(steps.begin(), steps.end());
  return steps[(steps.size() - 1) / 4] / interval_;
}

ScopedVariable::ScopedVariable(const char *name, const char *value) : name_(name) {
  if (const char *before = std::getenv(name)) before_ = before;
  set_variable(name, value);
}

ScopedVariable::~ScopedVariable() { set_variable(name_, before_ ? before_->c_str() : nullptr); }

} // namespace suite
