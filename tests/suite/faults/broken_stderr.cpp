#include "broken_stderr.hpp"

#include "../harness/expect.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

namespace suite {

BrokenStderr::BrokenStderr(Kind kind) : original_(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) {
  int ends[2];
  EXPECT(original_ >= 0 && pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0, "cannot make a pipe");
  if (kind == Kind::full) {
    const std::string filler(4 * KiB, '\n');
    for (const size_t bytes : {filler.size(), size_t{1}}) {
      while (write(ends[1], filler.data(), bytes) > 0) {}
    }
    reader_ = ends[0];
  } else {
    std::signal(SIGPIPE, SIG_DFL);
    close(ends[0]);
  }
  EXPECT(fcntl(ends[1], F_SETFL, 0) == 0 && dup2(ends[1], STDERR_FILENO) >= 0, "cannot replace standard error");
  close(ends[1]);
}

BrokenStderr::~BrokenStderr() {
  dup2(original_, STDERR_FILENO);
  close(original_);
  if (reader_ < 0) return;
  // The pipe ends when the last blocked write has.
  char discarded[16 * KiB];
  eventually(1, [&] { return read(reader_, discarded, sizeof discarded) == 0; });
  close(reader_);
}

} // namespace suite
