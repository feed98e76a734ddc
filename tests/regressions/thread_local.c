/* On 2 ranks: a timeout is reported in a program with 4 MB of thread-local data. glibc takes that data out of the
 * stack of every thread, gpuwire's included. */
#include "expect.h"

static __thread volatile char scratch[4000000];

int main(int argc, char **argv) {
  gpuwire_comm *comm;
  MPI_Init(&argc, &argv);
  scratch[sizeof scratch - 1] = 1;
  EXPECT_OK(gpuwire_create_mpi(MPI_COMM_WORLD, NULL, &comm));

  if (gpuwire_rank(comm) == 0) {
    EXPECT_OK(gpuwire_set_timeout(comm, 0.3));
    EXPECT(gpuwire_barrier(comm) == GPUWIRE_ERR_TIMEOUT);
    EXPECT(strstr(gpuwire_last_error(), "rank 1"));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT(gpuwire_barrier(comm) == GPUWIRE_ERR_TIMEOUT);
  EXPECT(gpuwire_culprit(comm) == 1);

  EXPECT_OK(gpuwire_destroy(&comm));
  MPI_Finalize();
  return EXIT_SUCCESS;
}
