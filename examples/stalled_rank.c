/* A bug that hangs an MPI job: the last rank of a chain enters a barrier that the others skip.
 * Here every rank gets an error instead, and it names the last rank, not the neighbour that it was waiting for. */
#include "example.h"

enum { STEPS = 1000000, BUGGY_STEP = 100 };

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank, size;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size < 2) decline(EXIT_USAGE, "stalled_rank needs 2 ranks or more");
  const int stalled = size - 1;
  const int left = rank > 0 ? rank - 1 : MPI_PROC_NULL, right = rank < size - 1 ? rank + 1 : MPI_PROC_NULL;

  gpuwire_comm *comm;
  check(gpuwire_create_mpi(MPI_COMM_WORLD, NULL, &comm));
  check(gpuwire_set_timeout(comm, 2.0));

  static double edge[1024], left_halo[1024], right_halo[1024];
  gpuwire_group *halos;
  check(gpuwire_group_create(comm, &halos));
  check(gpuwire_group_set_name(halos, "halos"));
  check(gpuwire_group_send(halos, edge, sizeof edge, left, 0));
  check(gpuwire_group_send(halos, edge, sizeof edge, right, 0));
  check(gpuwire_group_recv(halos, left_halo, sizeof left_halo, left, 0));
  check(gpuwire_group_recv(halos, right_halo, sizeof right_halo, right, 0));
  check(gpuwire_group_commit(halos));

  gpuwire_status status = GPUWIRE_OK;
  for (int step = 1; step <= STEPS && status == GPUWIRE_OK; ++step) {
    check(gpuwire_set_step(comm, step));
    if (rank == stalled && step == BUGGY_STEP) MPI_Barrier(MPI_COMM_WORLD);
    status = gpuwire_post(halos, NULL);
    if (status == GPUWIRE_OK) status = gpuwire_wait(halos);
  }

  /* One rank has printed the report on standard error. A real code would now save its state and exit. */
  const int culprit = gpuwire_culprit(comm);
  printf("rank %d: %s, culprit %d\n", rank, gpuwire_status_name(status), culprit);
  fflush(stdout);
  if (rank != stalled) MPI_Barrier(MPI_COMM_WORLD); /* lets it go, to find out that it was at fault */

  int as_expected = status == GPUWIRE_ERR_TIMEOUT && culprit == stalled;
  MPI_Allreduce(MPI_IN_PLACE, &as_expected, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
  check(gpuwire_group_destroy(&halos));
  check(gpuwire_destroy(&comm));
  return finish(as_expected);
}
