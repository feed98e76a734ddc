/* A communicator's life against that of its MPI communicator, and of MPI itself. */
#include "cases.h"
#include "ring.h"
#include "spy.h"

void freed_communicator(void) {
  MPI_Comm freed, successor;
  MPI_Comm_dup(MPI_COMM_WORLD, &freed);
  Ring ring = make_ring(create_on(freed));
  PMPI_Comm_free(&freed);
  /* It is likely to get the freed handle, and numbers the ranks backwards. */
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &successor);
  exchange_and_verify(&ring);
  reduce_and_verify(ring.comm);
  destroy_ring(&ring);
  PMPI_Comm_free(&successor);
}

/* MPICH runs out after 2048 leaked communicators. That many cycles are slow, and the count shows the first leak. */
void cycles(void) {
  const char *asked = getenv("GPUWIRE_TEST_CYCLES");
  const int count = asked ? atoi(asked) : 100;
  const Counts before = spy_counts();
  for (int cycle = 0; cycle < count; ++cycle) {
    gpuwire_comm *comm = create_on(MPI_COMM_WORLD);
    /* A message left on a freed duplicate would reach the next one. */
    int32_t sum = cycle;
    EXPECT_OK(gpuwire_allreduce_host(comm, &sum, &sum, 1, GPUWIRE_INT32, GPUWIRE_SUM));
    EXPECT(sum == cycle * ranks);
    EXPECT_OK(gpuwire_destroy(&comm));
  }
  EXPECT(spy_counts().duplicates - before.duplicates == count);
  /* The last 17 are freed in MPI_Finalize. */
  EXPECT(spy_counts().frees - before.frees == count - 17);
}

static void transfer(gpuwire_comm *comm, int64_t *word, int peer, int sends) {
  gpuwire_group *group;
  EXPECT_OK(gpuwire_group_create(comm, &group));
  if (sends) EXPECT_OK(gpuwire_group_send(group, word, sizeof *word, peer, 0));
  if (!sends) EXPECT_OK(gpuwire_group_recv(group, word, sizeof *word, peer, 0));
  EXPECT_OK(gpuwire_post(group, NULL));
  EXPECT_OK(gpuwire_wait(group));
  EXPECT_OK(gpuwire_group_destroy(&group));
}

/* Rank 0 sends what rank 2 never receives. No later communicator of ranks 1 and 2 may get it, gpuwire's or MPI's. */
void stray_message(void) {
  MPI_Comm rest, copy;
  MPI_Comm_split(MPI_COMM_WORLD, rank > 0, rank, &rest);
  gpuwire_comm *comm = create_on(MPI_COMM_WORLD);
  int64_t word = -1;
  if (rank == 0) transfer(comm, &word, 2, 1);
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT_OK(gpuwire_destroy(&comm));
  for (int cycle = 0; rank > 0 && cycle < 20; ++cycle) {
    int found;
    MPI_Comm_dup(rest, &copy);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, copy, &found, MPI_STATUS_IGNORE);
    EXPECT(!found);
    PMPI_Comm_free(&copy);
    comm = create_on(rest);
    word = rank == 1 ? cycle : -2;
    transfer(comm, &word, 2 - rank, rank == 1);
    EXPECT(word == cycle);
    EXPECT_OK(gpuwire_destroy(&comm));
  }
  PMPI_Comm_free(&rest);
}

void outlives_finalize(void) {
  Ring idle = make_ring(create_on(MPI_COMM_WORLD)), posted = make_ring(create_on(MPI_COMM_WORLD));
  exchange_and_verify(&idle);
  reduce_and_verify(idle.comm);
  exchange_and_verify(&posted);
  fill_ring(&posted);
  /* The others are then inside MPI_Finalize before this rank posts. */
  if (rank == 0) sleep_ms(50);
  EXPECT_OK(gpuwire_start(posted.group, NULL));
#ifdef MPICH_VERSION
  /* MPICH 4.0.2 aborts in MPI_Finalize if another thread is in an MPI call when it begins, as gpuwire's could be. */
  if (thread_level == MPI_THREAD_MULTIPLE) EXPECT_OK(gpuwire_wait(posted.group));
#endif
  MPI_Finalize();

  EXPECT_OK(gpuwire_wait(posted.group));
  EXPECT(has_ring_arrived(&posted));
  if (setup->transport == GPUWIRE_TRANSPORT_MPI) {
    EXPECT_ERROR(gpuwire_post(idle.group, NULL), GPUWIRE_ERR_UNSUPPORTED, "MPI_Finalize");
    EXPECT_ERROR(gpuwire_barrier(idle.comm), GPUWIRE_ERR_UNSUPPORTED, "MPI_Finalize");
  } else {
    /* The others' waits last long enough to want MPI's progress. */
    if (rank == 0) sleep_ms(30);
    exchange_and_verify(&idle);
    reduce_and_verify(idle.comm);
  }
  EXPECT_OK(gpuwire_check(idle.comm));
  destroy_ring(&posted);
  destroy_ring(&idle);
}
