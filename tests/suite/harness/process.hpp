// What this process holds and how it is set up, from /proc and the environment.
#pragma once

#include "device.hpp"

#include <sys/types.h>

namespace suite {

struct ThreadInfo {
  pid_t id;
  std::string name;
  double cpu_seconds() const;
};

std::vector<ThreadInfo> all_threads();
/// Those named gpuwire-*.
std::vector<ThreadInfo> library_threads();
/// Threads that NCCL starts inherit the name of the library's thread that called it.
bool may_be_nccls(const ThreadInfo &thread);
int count_descriptors();
int count_network_sockets();
int count_mappings();
/// Descriptors and mappings of the library's shared memory.
int count_library_segments();
size_t resident_bytes();
size_t mapped_bytes();
size_t available_host_bytes();

/// Follows the memory in use over the rounds of a loop. It judges by the lower quartile of the steps between samples,
/// as a leak grows in every step while a cache, or another job on the GPU, moves only some.
class GrowthMeter {
public:
  GrowthMeter(const Device &device, int rounds);
  void after_round(int round);
  double host_bytes_per_round() const { return steady_step(host_); }
  double device_bytes_per_round() const { return steady_step(gpu_); }

private:
  double steady_step(const std::vector<double> &samples) const;

  const Device &device_;
  int interval_;
  std::vector<double> host_, gpu_;
};

/// Sets a variable, or with a null value removes it, until the end of the scope.
class ScopedVariable {
public:
  ScopedVariable(const char *name, const char *value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable &) = delete;
  ScopedVariable &operator=(const ScopedVariable &) = delete;

private:
  const char *name_;
  std::optional<std::string> before_;
};

} // namespace suite
