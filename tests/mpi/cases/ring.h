/* An exchange with the next and the previous rank: a message too large for MPI to send at once, and a strided one. */
#ifndef RING_H
#define RING_H

#include "job.h"

typedef struct {
  gpuwire_comm *comm;
  gpuwire_group *group;
  int32_t *sent, *received;
  int round;
} Ring;

Ring make_ring(gpuwire_comm *comm);

/* Begins a round, whose data differs from the last one's. */
void fill_ring(Ring *ring);
int has_ring_arrived(const Ring *ring);
void exchange_and_verify(Ring *ring);

/* With its communicator. */
void destroy_ring(Ring *ring);

#endif
