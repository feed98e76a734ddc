/* An atexit handler has error text, though exit runs it after the main thread's thread-local destructors. */
#include "expect.h"

static gpuwire_comm *comm;

static void at_exit(void) {
  EXPECT(strstr(gpuwire_last_error(), "an error in main"));
  EXPECT_REFUSED(gpuwire_set_timeout(comm, -1), "timeout");
  EXPECT_OK(gpuwire_abort(comm, "giving up at exit"));
  EXPECT(gpuwire_barrier(comm) == GPUWIRE_ERR_ABORTED);
  EXPECT(strstr(gpuwire_last_error(), "giving up at exit") && gpuwire_last_culprit() == 0);
  EXPECT_OK(gpuwire_destroy(&comm));
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  EXPECT_OK(gpuwire_create_mpi(MPI_COMM_SELF, NULL, &comm));
  EXPECT(atexit(at_exit) == 0);
  EXPECT_REFUSED(gpuwire_refuse("an error in main"), "an error in main");
  MPI_Finalize();
  return EXIT_SUCCESS;
}
