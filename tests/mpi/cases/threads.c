/* Which thread may do what, at each of MPI's thread levels. The spy catches an MPI call by any other. */
#include "cases.h"
#include "ring.h"
#include "spy.h"

#define EXPECT_WRONG_THREAD(call) EXPECT_ERROR(call, GPUWIRE_ERR_UNSUPPORTED, "MPI_THREAD_SERIALIZED")

static void use_everything(void *argument) {
  Ring *ring = argument;
  exchange_and_verify(ring);
  reduce_and_verify(ring->comm);
}

static void post_is_refused(void *argument) {
  const Ring *ring = argument;
  double value = 1;
  EXPECT_WRONG_THREAD(gpuwire_post(ring->group, NULL));
  EXPECT_WRONG_THREAD(gpuwire_start(ring->group, NULL));
  EXPECT_WRONG_THREAD(gpuwire_barrier(ring->comm));
  EXPECT_WRONG_THREAD(gpuwire_allreduce_host(ring->comm, &value, &value, 1, GPUWIRE_FLOAT64, GPUWIRE_SUM));
  EXPECT(value == 1);
  EXPECT_OK(gpuwire_check(ring->comm));
}

static void wait_is_refused(void *argument) { EXPECT_WRONG_THREAD(gpuwire_wait(((Ring *)argument)->group)); }

static void destroy(void *ring) { destroy_ring(ring); }

static void refusals_change_nothing(Ring *ring) {
  on_second_thread(post_is_refused, ring);

  /* The last rank is alone on its host, and its post cannot finish before the others have made theirs. */
  const int is_early = rank == ranks - 1;
  fill_ring(ring);
  if (is_early) {
    EXPECT_OK(gpuwire_start(ring->group, NULL));
    on_second_thread(wait_is_refused, ring);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (!is_early) EXPECT_OK(gpuwire_start(ring->group, NULL));
  EXPECT_OK(gpuwire_wait(ring->group));
  EXPECT(has_ring_arrived(ring));
}

void second_thread(void) {
  Ring ring = make_ring(create_on(MPI_COMM_WORLD));
  use_everything(&ring);
  if (setup->transport == GPUWIRE_TRANSPORT_MPI && thread_level <= MPI_THREAD_FUNNELED) {
    refusals_change_nothing(&ring);
  } else {
    on_second_thread(use_everything, &ring);
  }
  use_everything(&ring);
  on_second_thread(destroy, &ring);
}

/* Only under MPI_THREAD_MULTIPLE may, and must, gpuwire's own thread move the data while the application computes. */
void between_post_and_wait(void) {
  Ring ring = make_ring(create_on(MPI_COMM_WORLD));
  fill_ring(&ring);
  EXPECT_OK(gpuwire_start(ring.group, NULL));
  if (thread_level == MPI_THREAD_MULTIPLE) {
    for (const double deadline = seconds_now() + 10; !has_ring_arrived(&ring); sleep_ms(5)) {
      EXPECT(seconds_now() < deadline);
    }
  } else {
    spy_allow(NO_THREAD);
    sleep_ms(100);
    allow_mpi();
  }
  EXPECT_OK(gpuwire_wait(ring.group));
  EXPECT(has_ring_arrived(&ring));
  destroy_ring(&ring);
}

static void wait_for_late_ranks(void *ring) {
  if (rank != 0) sleep_ms(30);
  exchange_and_verify(ring);
}

static void expect_progress(Ring *ring, int is_on_second_thread, int is_expected) {
  /* On a busy machine rank 0 may be later than the late ranks, and then has no wait. */
  int has_called = 0;
  for (int tries = is_expected ? 100 : 1; tries > 0 && !has_called; --tries) {
    const long before = spy_counts().calls;
    if (is_on_second_thread) {
      on_second_thread(wait_for_late_ranks, ring);
    } else {
      wait_for_late_ranks(ring);
    }
    has_called = spy_counts().calls > before;
    MPI_Bcast(&has_called, 1, MPI_INT, 0, MPI_COMM_WORLD);
  }
  EXPECT(has_called == is_expected);
}

/* For the transports on which an exchange does not need MPI. */
void waits_drive_mpi(void) {
  Ring ring = make_ring(create_on(MPI_COMM_WORLD));
  exchange_and_verify(&ring);
  expect_progress(&ring, 0, thread_level != MPI_THREAD_SERIALIZED);
  expect_progress(&ring, 1, thread_level == MPI_THREAD_MULTIPLE);
  destroy_ring(&ring);
}
