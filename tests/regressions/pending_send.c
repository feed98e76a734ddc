/* On 2 ranks. Rank 1 comes to a reduction only when it has rank 0's MPI_Isend, which moves only while rank 0 drives
 * MPI. So gpuwire's wait must do that, and about as eagerly as MPI_Allreduce does. */
#include "expect.h"

enum { BYTES = 100 * 1000 * 1000, TRIES = 3 };

static char payload[BYTES];

/* Without `comm` it uses MPI_Allreduce. */
static double seconds_to_reduce(int rank, gpuwire_comm *comm) {
  MPI_Request request = MPI_REQUEST_NULL;
  double least = rank;
  MPI_Barrier(MPI_COMM_WORLD);
  const double began = MPI_Wtime();
  if (rank == 0) MPI_Isend(payload, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
  if (rank == 1) MPI_Recv(payload, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (comm) {
    EXPECT_OK(gpuwire_allreduce_host(comm, &least, &least, 1, GPUWIRE_FLOAT64, GPUWIRE_MIN));
  } else {
    MPI_Allreduce(MPI_IN_PLACE, &least, 1, MPI_DOUBLE, MPI_MIN, MPI_COMM_WORLD);
  }
  EXPECT(least == 0);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  return MPI_Wtime() - began;
}

static double best_seconds(int rank, gpuwire_comm *comm) {
  double best = seconds_to_reduce(rank, comm);
  for (int tried = 1; tried < TRIES; ++tried) {
    const double seconds = seconds_to_reduce(rank, comm);
    if (seconds < best) best = seconds;
  }
  return best;
}

int main(int argc, char **argv) {
  const gpuwire_config config = {.struct_size = sizeof config, .timeout_s = 20};
  gpuwire_comm *comm;
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  EXPECT_OK(gpuwire_create_mpi(MPI_COMM_WORLD, &config, &comm));
  memset(payload, rank, BYTES);

  const double in_mpi = best_seconds(rank, NULL), in_gpuwire = best_seconds(rank, comm);
  if (rank == 0) printf("%.3f s in gpuwire_allreduce_host, %.3f s in MPI_Allreduce\n", in_gpuwire, in_mpi);
  EXPECT(in_gpuwire < 10 * in_mpi + 2);

  EXPECT_OK(gpuwire_destroy(&comm));
  MPI_Finalize();
  return EXIT_SUCCESS;
}
