/* A job for a script to break. */
#include <unistd.h>

#include "cases.h"
#include "ring.h"

static gpuwire_status exchange_until_failure(gpuwire_comm *comm) {
  Ring ring = make_ring(comm);
  exchange_and_verify(&ring);
  reduce_and_verify(comm);
  printf("rank %d is running\n", rank);
  fflush(stdout);
  gpuwire_status status = GPUWIRE_OK;
  while (status == GPUWIRE_OK) {
    status = gpuwire_post(ring.group, NULL);
    if (status == GPUWIRE_OK) status = gpuwire_wait(ring.group);
  }
  return status;
}

/* It takes its timeout from the environment, and never ends: the launcher would kill the ranks that are slower. */
void until_failure(void) {
  gpuwire_comm *comm;
  gpuwire_status status = gpuwire_create_mpi(MPI_COMM_WORLD, NULL, &comm);
  if (status == GPUWIRE_OK) {
    EXPECT(gpuwire_transport(comm) == setup->transport);
    status = exchange_until_failure(comm);
  }
  printf("rank %d got %s, blaming %d: %s\n", rank, gpuwire_status_name(status), gpuwire_last_culprit(),
         gpuwire_last_error());
  fflush(stdout);
  for (;;) pause();
}
