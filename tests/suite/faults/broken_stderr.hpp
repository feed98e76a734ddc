// Replaces this process's standard error by a pipe that takes nothing.
#pragma once

namespace suite {

class BrokenStderr {
public:
  enum class Kind {
    full,   // a write blocks
    closed, // a write raises SIGPIPE, whose action is set to the default
  };

  explicit BrokenStderr(Kind kind);
  /// Puts the real one back, and lets a blocked writer finish.
  ~BrokenStderr();
  BrokenStderr(const BrokenStderr &) = delete;
  BrokenStderr &operator=(const BrokenStderr &) = delete;

private:
  int original_, reader_ = -1;
};

} // namespace suite
