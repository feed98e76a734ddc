/* On 2 ranks. Rank 1 comes to gpuwire only when it has rank 0's MPI_Isend, which moves only while rank 0 drives MPI.
 * So a wait must do that, and so must a loop of tests. */
#include "expect.h"

enum { BYTES = 20 * 1000 * 1000 };

static char payload[BYTES];

static MPI_Request send_payload(int rank) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Isend(payload, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
  if (rank == 1) MPI_Recv(payload, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return request;
}

int main(int argc, char **argv) {
  const gpuwire_config config = {.struct_size = sizeof config, .timeout_s = 20};
  gpuwire_comm *comm;
  gpuwire_group *group;
  int32_t rank, least, other = -1, done = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  EXPECT_OK(gpuwire_create_mpi(MPI_COMM_WORLD, &config, &comm));

  MPI_Request request = send_payload(rank);
  EXPECT_OK(gpuwire_allreduce_host(comm, &rank, &least, 1, GPUWIRE_INT32, GPUWIRE_MIN));
  EXPECT(least == 0);
  MPI_Wait(&request, MPI_STATUS_IGNORE);

  EXPECT_OK(gpuwire_group_create(comm, &group));
  EXPECT_OK(gpuwire_group_send(group, &rank, sizeof rank, 1 - rank, 0));
  EXPECT_OK(gpuwire_group_recv(group, &other, sizeof other, 1 - rank, 0));
  request = send_payload(rank);
  EXPECT_OK(gpuwire_post(group, NULL));
  while (!done) EXPECT_OK(gpuwire_test(group, &done));
  EXPECT(other == 1 - rank);
  MPI_Wait(&request, MPI_STATUS_IGNORE);

  EXPECT_OK(gpuwire_group_destroy(&group));
  EXPECT_OK(gpuwire_destroy(&comm));
  MPI_Finalize();
  return EXIT_SUCCESS;
}
