// On 2 ranks: nothing that a forked child does with the handles that it inherits blocks it, or harms the job.
// usage: forked_child exits|calls
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <gpuwire.hpp>
#include <string>

#include "expect.h"

namespace {

// Static, so that exit() in the child runs their destructors.
int sent, received;
gpuwire::Communicator comm;
gpuwire::Group halo;

// Far below the timeout, for which a child would wait on threads that it has not inherited.
constexpr unsigned child_limit_s = 5;

void use_inherited_handles() {
  gpuwire_comm* raw_comm = comm.release();
  gpuwire_group* group = halo.release();
  gpuwire_group* another = nullptr;
  std::int32_t value = 0;
  const std::int32_t peer = 1;

  EXPECT(gpuwire_rank(raw_comm) == 0 && gpuwire_size(raw_comm) == 2);

// The text of the refusal before must not pass for this call's.
#define EXPECT_FORKED(call) (gpuwire_refuse("no error yet"), EXPECT_REFUSED(call, "forked"))
  EXPECT_FORKED(gpuwire_check(raw_comm));
  EXPECT_FORKED(gpuwire_set_timeout(raw_comm, 1));
  EXPECT_FORKED(gpuwire_warm_up(raw_comm, &peer, 1));
  EXPECT_FORKED(gpuwire_warm_up_all(raw_comm));
  EXPECT_FORKED(gpuwire_group_create(raw_comm, &another));
  EXPECT_FORKED(gpuwire_group_send(group, &value, sizeof value, peer, 1));
  EXPECT_FORKED(gpuwire_group_recv(group, &value, sizeof value, peer, 1));
  EXPECT_FORKED(gpuwire_group_commit(group));
  EXPECT_FORKED(gpuwire_start(group, nullptr));
  EXPECT_FORKED(gpuwire_join(group, nullptr));
  EXPECT_FORKED(gpuwire_post(group, nullptr));
  EXPECT_FORKED(gpuwire_test(group, &value));
  EXPECT_FORKED(gpuwire_wait(group));
  EXPECT_FORKED(gpuwire_wait_stream(raw_comm, nullptr));
  EXPECT_FORKED(gpuwire_allreduce(raw_comm, &value, &value, 1, GPUWIRE_INT32, GPUWIRE_SUM, nullptr));
  EXPECT_FORKED(gpuwire_allreduce_host(raw_comm, &value, &value, 1, GPUWIRE_INT32, GPUWIRE_SUM));
  EXPECT_FORKED(gpuwire_barrier(raw_comm));
  EXPECT_FORKED(gpuwire_drain(raw_comm, 0));
  EXPECT_FORKED(gpuwire_abort(raw_comm, "the child gives up"));

  EXPECT_OK(gpuwire_group_clear(group));
  EXPECT_OK(gpuwire_group_destroy(&group));
  EXPECT_OK(gpuwire_destroy(&raw_comm));
  EXPECT(!group && !raw_comm);
}

void run_child(bool makes_calls) {
  const pid_t child = fork();
  EXPECT(child >= 0);
  if (child == 0) {
    alarm(child_limit_s);
    if (makes_calls) use_inherited_handles();
    exit(EXIT_SUCCESS);
  }
  int ending = 0;
  EXPECT(waitpid(child, &ending, 0) == child);
  const bool child_blocked = WIFSIGNALED(ending) && WTERMSIG(ending) == SIGALRM;
  EXPECT(!child_blocked);
  EXPECT(WIFEXITED(ending) && WEXITSTATUS(ending) == EXIT_SUCCESS);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const std::string deed = argc == 2 ? argv[1] : "";
  EXPECT(deed == "exits" || deed == "calls");
  comm = gpuwire::Communicator(MPI_COMM_WORLD, {std::chrono::seconds(30)});
  const int rank = comm.rank(), peer = 1 - rank;
  halo = gpuwire::Group(comm);
  halo.send(&sent, 1, peer, 0).recv(&received, 1, peer, 0).commit();

  // Rank 0 forks once while idle, and once with a post in flight.
  for (int step = 0; step < 2; ++step) {
    sent = 10 * step + rank;
    if (rank == 0) {
      if (step == 0) run_child(deed == "calls");
      halo.post();
      if (step == 1) run_child(deed == "calls");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) halo.post();
    halo.wait();
    EXPECT(received == 10 * step + peer);
  }
  EXPECT(comm.allreduce_host(rank + 1, gpuwire::Op::sum) == 3);
  MPI_Finalize();
}
