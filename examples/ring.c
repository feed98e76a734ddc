/* Each rank passes a number to the next. Run it with: mpirun -n 4 ring */
#include <gpuwire_mpi.h>
#include <stdio.h>

static void check(gpuwire_status status) {
  if (status == GPUWIRE_OK) return;
  fprintf(stderr, "%s: %s\n", gpuwire_status_name(status), gpuwire_last_error());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);

  /* With no GPU selected, this moves host memory. After cudaSetDevice, it moves device memory. */
  gpuwire_comm *comm;
  check(gpuwire_create_mpi(MPI_COMM_WORLD, NULL, &comm));
  const int rank = gpuwire_rank(comm), size = gpuwire_size(comm);
  const int left = (rank + size - 1) % size, right = (rank + 1) % size;

  /* A group holds all the sends and receives of one exchange. */
  int sent = 100 + rank, received = -1;
  gpuwire_group *group;
  check(gpuwire_group_create(comm, &group));
  check(gpuwire_group_send(group, &sent, sizeof sent, right, /* tag */ 0));
  check(gpuwire_group_recv(group, &received, sizeof received, left, /* tag */ 0));

  check(gpuwire_post(group, /* stream */ NULL));
  check(gpuwire_wait(group));
  printf("rank %d received %d from rank %d\n", rank, received, left);

  check(gpuwire_group_destroy(&group));
  check(gpuwire_destroy(&comm));
  MPI_Finalize();
  return received == 100 + left ? 0 : 1;
}
