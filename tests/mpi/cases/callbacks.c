/* Tables and callbacks that the caller supplies. */
#include "cases.h"
#include "ring.h"

static MPI_Comm world;

static gpuwire_mpi_table good_table(void) {
  world = MPI_COMM_WORLD;
  return gpuwire_mpi_table_of(&world);
}

static gpuwire_status create_with(const gpuwire_mpi_table *table, gpuwire_allreduce_fn allreduce, gpuwire_comm **comm) {
  gpuwire_config config = default_config();
  config.mpi = table;
  return gpuwire_create(rank, ranks, allreduce, &world, &config, comm);
}

/* Only the last rank has the bad table. */
static void expect_refused(const gpuwire_mpi_table *bad, gpuwire_status status, const char *part) {
  const gpuwire_mpi_table good = good_table();
  gpuwire_comm *comm;
  EXPECT_ERROR(create_with(rank == ranks - 1 ? bad : &good, gpuwire_mpi_allreduce, &comm), status, part);
  EXPECT(!comm && gpuwire_last_culprit() == ranks - 1);
  expect_same_verdict(status);
}

#define EXPECT_BAD_FIELD(field, value)                          \
  do {                                                          \
    gpuwire_mpi_table bad = good_table();                       \
    bad.field = value;                                          \
    expect_refused(&bad, GPUWIRE_ERR_ARGUMENT, "mpi->" #field); \
  } while (0)

static int32_t failing_attach(void *context, gpuwire_mpi_finalizing_fn finalizing, void *token, uint64_t *attachment) {
  (void)context, (void)finalizing, (void)token, (void)attachment;
  return MPI_ERR_OTHER;
}

void bad_tables(void) {
  EXPECT_BAD_FIELD(attach, NULL);
  EXPECT_BAD_FIELD(progress, NULL);
  EXPECT_BAD_FIELD(duplicate, NULL);
  EXPECT_BAD_FIELD(release, NULL);
  EXPECT_BAD_FIELD(send, NULL);
  EXPECT_BAD_FIELD(recv, NULL);
  EXPECT_BAD_FIELD(test, NULL);
  EXPECT_BAD_FIELD(cancel, NULL);
  EXPECT_BAD_FIELD(describe, NULL);
  EXPECT_BAD_FIELD(thread_level, 0);
  EXPECT_BAD_FIELD(thread_level, GPUWIRE_THREAD_MULTIPLE + 1);
  EXPECT_BAD_FIELD(thread_level, (INT64_C(1) << 32) + GPUWIRE_THREAD_FUNNELED);
  EXPECT_BAD_FIELD(struct_size, 0);
  EXPECT_BAD_FIELD(struct_size, sizeof bad - sizeof bad.describe);
  EXPECT_BAD_FIELD(struct_size, SIZE_MAX);

  gpuwire_mpi_table unattached = good_table();
  unattached.attach = failing_attach;
  expect_refused(&unattached, GPUWIRE_ERR_CALLBACK, "attaching to MPI");
}

/* An MPI that the test ends by itself, as a session would be. */
typedef struct {
  gpuwire_mpi_finalizing_fn finalizing;
  void *token;
} Session;

static int32_t attach_to_session(void *context, gpuwire_mpi_finalizing_fn finalizing, void *token, uint64_t *attachment) {
  *(Session *)context = (Session){finalizing, token};
  *attachment = (uint64_t)rank;
  return 0;
}

void sessions_end_apart(void) {
  static Session sessions[2];
  Ring rings[2];
  for (int at = 0; at < 2; ++at) {
    gpuwire_mpi_table table = good_table();
    gpuwire_comm *comm;
    table.attach = attach_to_session;
    table.context = &sessions[at];
    EXPECT_OK(create_with(&table, gpuwire_mpi_allreduce, &comm));
    rings[at] = make_ring(comm);
  }
  for (int at = 0; at < 2; ++at) {
    exchange_and_verify(&rings[at]);
    sessions[at].finalizing(sessions[at].token);
    EXPECT_ERROR(gpuwire_post(rings[at].group, NULL), GPUWIRE_ERR_UNSUPPORTED, "MPI_Finalize");
    destroy_ring(&rings[at]);
  }
}

/* The sums reach rank 1 only once rank 0, whose own callback has returned, lets MPI move again. */
static struct {
  MPI_Comm comm;
  int rounds, is_owed;
} delayed;

static int32_t pay_on_progress(uint64_t attachment) {
  if (delayed.is_owed) MPI_Send(NULL, 0, MPI_BYTE, 1, 0, delayed.comm);
  delayed.is_owed = 0;
  return good_table().progress(attachment);
}

static int32_t lopsided_allreduce(uint64_t *words, size_t count, double timeout_s, void *user) {
  const int32_t status = gpuwire_mpi_allreduce(words, count, timeout_s, user);
  if (--delayed.rounds != 0) return status;
  delayed.is_owed = rank == 0;
  if (rank == 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, delayed.comm, MPI_STATUS_IGNORE);
  return status;
}

void last_round_needs_progress(void) {
  gpuwire_mpi_table table = good_table();
  gpuwire_comm *comm;
  table.progress = pay_on_progress;
  MPI_Comm_dup(MPI_COMM_WORLD, &delayed.comm);

  /* A first create counts the rounds, so that the second can hold up the last. */
  delayed.rounds = 0;
  EXPECT_OK(create_with(&table, lopsided_allreduce, &comm));
  EXPECT_OK(gpuwire_destroy(&comm));
  delayed.rounds = -delayed.rounds;
  EXPECT_OK(create_with(&table, lopsided_allreduce, &comm));
  EXPECT(delayed.rounds == 0 && !delayed.is_owed);
  EXPECT_OK(gpuwire_destroy(&comm));
  PMPI_Comm_free(&delayed.comm);
}

/* MPI itself refuses the rank, so its default error handler would end the job here. */
static int32_t send_to_nobody(uint64_t duplicate, const void *data, int32_t bytes, int32_t peer, int32_t tag,
                              int32_t synchronous, uint64_t *request) {
  return good_table().send(duplicate, data, bytes, peer + ranks, tag, synchronous, request);
}

static int32_t recv_from_nobody(uint64_t duplicate, void *data, int32_t bytes, int32_t peer, int32_t tag,
                                uint64_t *request) {
  return good_table().recv(duplicate, data, bytes, peer < 0 ? peer : peer + ranks, tag, request);
}

/* MPI gives a send's buffer back only while the peer discards what comes, so no rank may leave early. */
static void drain_together(gpuwire_comm *comm) {
  const double deadline = seconds_now() + 20;
  for (int is_drained = 0; !is_drained;) {
    EXPECT(seconds_now() < deadline);
    is_drained = gpuwire_drain(comm, 0.01) == GPUWIRE_OK;
    MPI_Allreduce(MPI_IN_PLACE, &is_drained, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
  }
}

static void expect_report(const gpuwire_mpi_table *failing, const char *part) {
  const gpuwire_mpi_table good = good_table();
  gpuwire_comm *comm;
  EXPECT_OK(create_with(rank == ranks - 1 ? failing : &good, gpuwire_mpi_allreduce, &comm));
  Ring ring = make_ring(comm);
  fill_ring(&ring);
  gpuwire_status status = gpuwire_post(ring.group, NULL);
  if (status == GPUWIRE_OK) status = gpuwire_wait(ring.group);
  if (status == GPUWIRE_OK) status = gpuwire_barrier(comm);
  EXPECT_ERROR(status, GPUWIRE_ERR_PEER, part);
  EXPECT(strstr(gpuwire_last_error(), "MPI_ERR_RANK") || strstr(gpuwire_last_error(), "Invalid rank"));
  drain_together(comm);
  destroy_ring(&ring);
}

void failing_callbacks(void) {
  gpuwire_mpi_table table = good_table();
  table.send = send_to_nobody;
  expect_report(&table, "MPI failed in a send to rank 0");
  table = good_table();
  table.recv = recv_from_nobody;
  expect_report(&table, "MPI failed in a receive from rank");
}
