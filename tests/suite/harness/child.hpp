// A process that a rank forks, and that does not exec.
#pragma once

#include <sys/types.h>

#include <functional>

namespace suite {

class Child {
public:
  /// Whether the child is killed when the thread that forked it ends.
  enum class Lifetime { bound, free };

  /// The child runs `body`, whose assertions count as the rank's, and then calls _exit(0).
  explicit Child(const std::function<void()> &body, Lifetime lifetime = Lifetime::bound);
  /// Kills the child if it still runs.
  ~Child();
  Child(const Child &) = delete;
  Child &operator=(const Child &) = delete;

  void expect_success(double within_seconds);

private:
  pid_t pid_;
};

} // namespace suite
