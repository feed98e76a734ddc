/* Tests gpuwire_mpi.h on 2 ranks. It sits with the examples so that it runs under every MPI that they do. */
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "example.h"

#define EXPECT(condition) ((condition) ? (void)0 : fail("expected", #condition))

static void expect_refused(MPI_Comm mpi, const gpuwire_config *config, const char *cause) {
  gpuwire_comm *comm = (gpuwire_comm *)&comm;
  const gpuwire_status status = gpuwire_create_mpi(mpi, config, &comm);
  if (status == GPUWIRE_ERR_ARGUMENT && !comm && strstr(gpuwire_last_error(), cause)) return;
  fprintf(stderr, "expected a refusal for '%s', but got %s: %s\n", cause, gpuwire_status_name(status),
          gpuwire_last_error());
  exit(EXIT_FAILURE);
}

static int skips_peer(const gpuwire_config *config, int32_t peer) {
  gpuwire_comm *comm;
  gpuwire_group *group;
  check(gpuwire_create_mpi(MPI_COMM_WORLD, config, &comm));
  check(gpuwire_group_create(comm, &group));
  const gpuwire_status status = gpuwire_group_send(group, &peer, sizeof peer, peer, 0);
  check(gpuwire_group_destroy(&group));
  check(gpuwire_destroy(&comm));
  return status == GPUWIRE_OK;
}

static void test_configs(int rank) {
  struct {
    gpuwire_config known;
    int64_t from_a_later_release;
  } longer;
  memset(&longer, 0, sizeof longer);
  gpuwire_config *config = &longer.known;
  EXPECT(skips_peer(NULL, MPI_PROC_NULL));

  config->struct_size = sizeof *config;
  EXPECT(skips_peer(config, MPI_PROC_NULL) && config->null_peer == 0);
  config->null_peer = -7;
  EXPECT(skips_peer(config, -7) && !skips_peer(config, MPI_PROC_NULL));
  config->null_peer = 0;

  config->struct_size = sizeof longer;
  EXPECT(skips_peer(config, MPI_PROC_NULL));
  longer.from_a_later_release = rank;
  expect_refused(MPI_COMM_WORLD, config, "rank 1");

  const size_t impossible[] = {0, sizeof *config - 1, SIZE_MAX};
  for (size_t i = 0; i < sizeof impossible / sizeof *impossible; ++i) {
    config->struct_size = rank == 1 ? impossible[i] : sizeof *config;
    expect_refused(MPI_COMM_WORLD, config, "struct_size");
  }
}

static void test_communicators(int rank) {
  MPI_Comm mpi;
  expect_refused(MPI_COMM_NULL, NULL, "MPI_COMM_NULL");
  MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &mpi);
  expect_refused(mpi, NULL, "intercommunicator");
  MPI_Comm_free(&mpi);

  gpuwire_comm *comm;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &mpi);
  check(gpuwire_create_mpi(mpi, NULL, &comm));
  MPI_Comm_free(&mpi);
  EXPECT(gpuwire_rank(comm) == 1 - rank && gpuwire_size(comm) == 2);
  check(gpuwire_barrier(comm));
  check(gpuwire_destroy(&comm));
}

static void test_late_rank_costs_no_core(int rank) {
  MPI_Comm mpi = MPI_COMM_WORLD;
  uint64_t words[2] = {UINT64_MAX, (uint64_t)rank + 1};
  MPI_Barrier(mpi);
  if (rank == 1) poll(NULL, 0, 500);
  const clock_t before = clock();
  EXPECT(gpuwire_mpi_allreduce(words, 2, INFINITY, &mpi) == 0);
  EXPECT(clock() - before < CLOCKS_PER_SEC / 4);
  EXPECT(words[0] == UINT64_MAX - 1 && words[1] == 3);
}

/* Rank 1 plays the scheduler: it stops rank 0 inside create for longer than the timeout, and arrives after that. */
static void test_suspension_is_no_timeout(int rank) {
  const gpuwire_config config = {.struct_size = sizeof config, .timeout_s = 2};
  int first_pid = (int)getpid();
  MPI_Bcast(&first_pid, 1, MPI_INT, 0, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) {
    poll(NULL, 0, 200);
    EXPECT(kill(first_pid, SIGSTOP) == 0);
    poll(NULL, 0, 2200);
    EXPECT(kill(first_pid, SIGCONT) == 0);
    poll(NULL, 0, 200);
  }
  gpuwire_comm *comm;
  check(gpuwire_create_mpi(MPI_COMM_WORLD, &config, &comm));
  check(gpuwire_barrier(comm));
  check(gpuwire_destroy(&comm));
}

static void test_timeout_leaves_words_alone(int rank) {
  MPI_Comm mpi;
  uint64_t word = 5;
  MPI_Comm_dup(MPI_COMM_WORLD, &mpi);
  if (rank == 0) EXPECT(gpuwire_mpi_allreduce(&word, 1, 0.05, &mpi) != 0);
  MPI_Barrier(MPI_COMM_WORLD);
  /* The abandoned reduction now completes, in the buffer that was left to it. */
  if (rank == 1) EXPECT(gpuwire_mpi_allreduce(&word, 1, INFINITY, &mpi) == 0);
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT(word == (rank == 0 ? 5 : 10));
}

int main(int argc, char **argv) {
  int rank;
  expect_refused(MPI_COMM_WORLD, NULL, "MPI_Init");
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  test_configs(rank);
  test_communicators(rank);
  test_late_rank_costs_no_core(rank);
  test_suspension_is_no_timeout(rank);
  test_timeout_leaves_words_alone(rank);
  MPI_Finalize();
  expect_refused(MPI_COMM_WORLD, NULL, "MPI_Finalize");
  return EXIT_SUCCESS;
}
