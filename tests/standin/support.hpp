// What both stand-ins share: scripted faults, fatal misuse, polling, and memory shared between processes.
#pragma once

#include <sys/shm.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <thread>

namespace standin {

inline long setting(const char *name, long fallback) {
  const char *text = std::getenv(name);
  return text ? std::strtol(text, nullptr, 0) : fallback;
}

// Whether STANDIN_FAULTS, a comma-separated list, names the fault. It is read each time, so that a test can pick
// the moment.
inline bool scripted(const char *fault, const char *suffix = "") {
  const char *list = std::getenv("STANDIN_FAULTS");
  if (!list || !*list) return false;
  return ("," + std::string(list) + ",").find("," + std::string(fault) + suffix + ",") != std::string::npos;
}

// For what is undefined on the real libraries: an error code could be swallowed, and the test would pass.
[[noreturn]] inline void misuse(const std::string &what) {
  std::fprintf(stderr, "stand-in: misuse: %s\n", what.c_str());
  std::abort();
}

[[noreturn]] inline void never_return() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

// Polls ever more slowly, since ranks outnumber cores.
class Backoff {
 public:
  void pause() {
    std::this_thread::sleep_for(delay_);
    delay_ = std::min(delay_ * 5 / 4, std::chrono::microseconds(1000));
  }

 private:
  std::chrono::microseconds delay_{16};
};

// A System V segment, marked for removal at birth: Linux lets others attach it for as long as anyone has it
// attached, and then frees it, even after SIGKILL. It costs no descriptor. The address is null on failure.
struct Segment {
  int id = -1;
  std::shared_ptr<void> address;

  static Segment attach(int id) {
    void *mapped = shmat(id, nullptr, 0);
    if (mapped == reinterpret_cast<void *>(-1)) return {};
    return {id, std::shared_ptr<void>(mapped, shmdt)};
  }

  static Segment create(size_t bytes) {
    const int id = shmget(IPC_PRIVATE, bytes, IPC_CREAT | SHM_NORESERVE | 0600);
    Segment segment = attach(id);
    shmctl(id, IPC_RMID, nullptr);
    return segment;
  }
};

}  // namespace standin
