#include "child.hpp"

#include "expect.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace suite {

Child::Child(const std::function<void()> &body, Lifetime lifetime) : pid_(fork()) {
  if (pid_ < 0) fail("cannot fork");
  if (pid_ > 0) return;
  if (lifetime == Lifetime::bound) prctl(PR_SET_PDEATHSIG, SIGKILL);
  body();
  _exit(0);
}

Child::~Child() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Child::expect_success(double within_seconds) {
  int status = 0;
  if (!eventually(within_seconds, [&] { return waitpid(pid_, &status, WNOHANG) == pid_; })) {
    fail(text("the forked child still runs after ", within_seconds, " s"));
  }
  pid_ = 0;
  if (WIFSIGNALED(status)) fail(text("the forked child was ended by signal ", WTERMSIG(status)));
  if (WEXITSTATUS(status) != 0) fail(text("the forked child exited with status ", WEXITSTATUS(status)));
}

} // namespace suite
