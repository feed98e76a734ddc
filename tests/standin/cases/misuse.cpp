// Cases that a stand-in must end as misuse.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "harness.hpp"

namespace cases {

void add_misuse_case(const std::string &name, const std::string &phrase, const std::function<void(Rank &)> &body) {
  add_case(name, 1, [=](Rank &rank) {
    const int errors = memfd_create("stderr", 0);
    CHECK(errors >= 0);
    const pid_t child = fork();
    if (child == 0) {
      const rlimit no_core{0, 0};
      setrlimit(RLIMIT_CORE, &no_core);
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(errors, STDERR_FILENO);
      body(rank);
      _exit(0);
    }
    int status = 0;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    char text[1024] = {};
    CHECK(pread(errors, text, sizeof text - 1, 0) > 0);
    check_mentions(text, {"stand-in: misuse", phrase});
  });
}

}  // namespace cases
