/* A communicator needs MPI only while it is being created: it still exchanges after MPI_Finalize, and can be destroyed
 * there. */
#include <gpuwire_mpi.h>

#include <stdio.h>
#include <stdlib.h>

static void expect(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "%s failed: %s\n", what, gpuwire_last_error());
  exit(1);
}

int main(int argc, char **argv) {
  gpuwire_config config = {0};
  gpuwire_comm *comm = NULL;
  gpuwire_group *group = NULL;
  config.struct_size = sizeof config;
  config.transport = GPUWIRE_TRANSPORT_HOST;
  MPI_Init(&argc, &argv);
  expect(gpuwire_create_mpi(MPI_COMM_WORLD, &config, &comm) == GPUWIRE_OK, "create");
  MPI_Finalize();

  int32_t ranks = 1;
  expect(gpuwire_allreduce_host(comm, &ranks, &ranks, 1, GPUWIRE_INT32, GPUWIRE_SUM) == GPUWIRE_OK, "the reduction");
  expect(ranks == gpuwire_size(comm), "the sum");
  expect(gpuwire_group_create(comm, &group) == GPUWIRE_OK, "making a group");
  expect(gpuwire_destroy(&comm) == GPUWIRE_OK && comm == NULL, "destroy");
  expect(gpuwire_group_destroy(&group) == GPUWIRE_OK, "destroying the group");
  return 0;
}
