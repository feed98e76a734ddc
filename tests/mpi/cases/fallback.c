/* NCCL cannot start, for a cause that the test's environment sets. */
#include "cases.h"
#include "ring.h"

/* For the cases after it. The other ranks are then left waiting in NCCL's init. */
void one_init_fails(void) {
  if (rank == ranks - 1) setenv("STANDIN_FAULTS", "init-fails", 1);
}

void falls_back(void) {
  const gpuwire_config config = default_config();
  gpuwire_comm *comm;
  EXPECT_OK(gpuwire_create_mpi(MPI_COMM_WORLD, &config, &comm));
  EXPECT(gpuwire_transport(comm) == GPUWIRE_TRANSPORT_MPI && gpuwire_device(comm) == 0);
  Ring ring = make_ring(comm);
  exchange_and_verify(&ring);
  EXPECT_OK(gpuwire_group_commit(ring.group));
  exchange_and_verify(&ring);
  reduce_and_verify(comm);
  destroy_ring(&ring);
}

void nccl_is_refused(void) {
  gpuwire_config config = default_config();
  config.transport = GPUWIRE_TRANSPORT_NCCL;
  gpuwire_comm *comm;
  const gpuwire_status status = gpuwire_create_mpi(MPI_COMM_WORLD, &config, &comm);
  EXPECT((status == GPUWIRE_ERR_UNSUPPORTED || status == GPUWIRE_ERR_NCCL) && !comm);
  EXPECT(strstr(gpuwire_last_error(), "NCCL"));
  expect_same_verdict(status);
}
