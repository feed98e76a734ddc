/* On 4 ranks, in two pairs. A report on the second pair gives MPI's name for it, and world ranks. */
#include "expect.h"

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int world_rank;
  MPI_Comm pair;
  MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
  MPI_Comm_split(MPI_COMM_WORLD, world_rank / 2, world_rank, &pair);
  MPI_Comm_set_name(pair, "comm_phi");
  gpuwire_comm *comm;
  /* 1.0's struct ended before this field, so what lies there must not be read. */
  const gpuwire_config first_release = {.struct_size = offsetof(gpuwire_config, world_rank_plus_one),
                                        .world_rank_plus_one = -5};
  EXPECT_OK(gpuwire_create_mpi(pair, world_rank % 2 ? &first_release : NULL, &comm));
  MPI_Barrier(MPI_COMM_WORLD);

  if (world_rank < 2) EXPECT_OK(gpuwire_barrier(comm));
  if (world_rank == 2) {
    EXPECT_OK(gpuwire_set_timeout(comm, 0.2));
    EXPECT(gpuwire_barrier(comm) == GPUWIRE_ERR_TIMEOUT && gpuwire_last_culprit() == 1);
    EXPECT(strstr(gpuwire_last_error(), "rank 0 of 2 in \"comm_phi\" (world rank 2)"));
    EXPECT(strstr(gpuwire_last_error(), "rank 1 (world rank 3, "));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT_OK(gpuwire_destroy(&comm));
  MPI_Comm_free(&pair);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
