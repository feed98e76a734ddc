#include "ring.h"

#include "gpu.h"

enum { CONTIGUOUS = 300000, STRIDED = 1000, LENGTH = CONTIGUOUS + 2 * STRIDED, UNTOUCHED = -1 };

static int32_t on_host[LENGTH];

static int previous_rank(void) { return (rank + ranks - 1) % ranks; }

static int32_t value_at(const Ring *ring, int sender, int at) { return (ring->round % 500 * 8 + sender) * LENGTH + at; }

Ring make_ring(gpuwire_comm *comm) {
  const int64_t extent = STRIDED, stride = 2 * sizeof *on_host;
  const int next = (rank + 1) % ranks, previous = previous_rank();
  const size_t word = sizeof *on_host;
  Ring ring = {comm, NULL, allocate_buffer(sizeof on_host), allocate_buffer(sizeof on_host), 0};
  EXPECT_OK(gpuwire_group_create(comm, &ring.group));
  EXPECT_OK(gpuwire_group_send(ring.group, ring.sent, CONTIGUOUS * word, next, 0));
  EXPECT_OK(gpuwire_group_recv(ring.group, ring.received, CONTIGUOUS * word, previous, 0));
  EXPECT_OK(gpuwire_group_send_strided(ring.group, ring.sent + CONTIGUOUS, word, 1, &extent, &stride, next, 1));
  EXPECT_OK(gpuwire_group_recv_strided(ring.group, ring.received + CONTIGUOUS, word, 1, &extent, &stride, previous, 1));
  return ring;
}

void fill_ring(Ring *ring) {
  ++ring->round;
  for (int at = 0; at < LENGTH; ++at) on_host[at] = value_at(ring, rank, at);
  copy_bytes(ring->sent, on_host, sizeof on_host);
  for (int at = 0; at < LENGTH; ++at) on_host[at] = UNTOUCHED;
  copy_bytes(ring->received, on_host, sizeof on_host);
}

int has_ring_arrived(const Ring *ring) {
  const int sender = previous_rank();
  copy_bytes(on_host, ring->received, sizeof on_host);
  for (int at = 0; at < LENGTH; ++at) {
    const int is_gap = at >= CONTIGUOUS && at % 2;
    if (on_host[at] != (is_gap ? UNTOUCHED : value_at(ring, sender, at))) return 0;
  }
  return 1;
}

void exchange_and_verify(Ring *ring) {
  fill_ring(ring);
  EXPECT_OK(gpuwire_post(ring->group, NULL));
  EXPECT_OK(gpuwire_wait(ring->group));
  EXPECT(has_ring_arrived(ring));
}

void destroy_ring(Ring *ring) {
  EXPECT_OK(gpuwire_group_destroy(&ring->group));
  EXPECT_OK(gpuwire_destroy(&ring->comm));
}
