#include "job.h"

#include <pthread.h>
#include <time.h>

#include "gpu.h"
#include "spy.h"

int rank, ranks, thread_level;
const Setup *setup;

static int is_mpi_kept;

int is_first_on_host(void) { return rank % setup->ranks_per_host == 0; }

gpuwire_config default_config(void) { return (gpuwire_config){.struct_size = sizeof(gpuwire_config), .timeout_s = 20}; }

gpuwire_comm *create_on(MPI_Comm mpi) {
  const gpuwire_config config = default_config();
  gpuwire_comm *comm;
  is_mpi_kept = 0;
  allow_mpi();
  EXPECT_OK(gpuwire_create_mpi(mpi, &config, &comm));
  EXPECT(gpuwire_transport(comm) == setup->transport);
  if (setup->transport != GPUWIRE_TRANSPORT_MPI) keep_mpi_to_application();
  return comm;
}

void allow_mpi(void) {
  spy_allow(thread_level == MPI_THREAD_MULTIPLE ? ANY_THREAD : is_mpi_kept ? NO_THREAD : THIS_THREAD);
}

void keep_mpi_to_application(void) {
  is_mpi_kept = thread_level == MPI_THREAD_SERIALIZED;
  allow_mpi();
}

typedef struct {
  void (*work)(void *);
  void *argument;
} Task;

static void *run_task(void *argument) {
  const Task *task = argument;
  if (thread_level == MPI_THREAD_SERIALIZED) allow_mpi();
  select_gpu();
  task->work(task->argument);
  return NULL;
}

void on_second_thread(void (*work)(void *), void *argument) {
  Task task = {work, argument};
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, run_task, &task) == 0 && pthread_join(thread, NULL) == 0);
  allow_mpi();
}

static void sum_and_verify(gpuwire_comm *comm, int count, int is_in_place) {
  double *in = calloc(count, sizeof *in), *apart = calloc(count, sizeof *apart), *out = is_in_place ? in : apart;
  EXPECT(in && apart);
  for (int at = 0; at < count; ++at) in[at] = (rank + 1.0) * (at + 1);
  EXPECT_OK(gpuwire_allreduce_host(comm, in, out, count, GPUWIRE_FLOAT64, GPUWIRE_SUM));
  for (int at = 0; at < count; ++at) EXPECT(out[at] == ranks * (ranks + 1) / 2 * (at + 1.0));
  free(in);
  free(apart);
}

void reduce_and_verify(gpuwire_comm *comm) {
  /* First the one whose input a half-done attempt would spoil. */
  sum_and_verify(comm, 50000, 1);
  sum_and_verify(comm, 50000, 0);
  sum_and_verify(comm, 3, 1);
  sum_and_verify(comm, 3, 0);
  EXPECT_OK(gpuwire_barrier(comm));
}

void expect_same_verdict(gpuwire_status status) {
  char own[2048] = {0}, first[sizeof own];
  snprintf(own, sizeof own, "%d %d %s", status, gpuwire_last_culprit(), gpuwire_last_error());
  memcpy(first, own, sizeof own);
  MPI_Bcast(first, sizeof first, MPI_CHAR, 0, MPI_COMM_WORLD);
  EXPECT(strcmp(own, first) == 0);
}

void sleep_ms(int milliseconds) {
  const struct timespec span = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
  nanosleep(&span, NULL);
}

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}
