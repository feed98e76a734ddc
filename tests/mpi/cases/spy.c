#include "spy.h"

#include <pthread.h>

#include "job.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Callers allowed = ANY_THREAD;
static pthread_t allowed_thread;
static int is_finalized;
static Counts counts;

void spy_allow(Callers callers) {
  pthread_mutex_lock(&mutex);
  allowed = callers;
  allowed_thread = pthread_self();
  pthread_mutex_unlock(&mutex);
}

Counts spy_counts(void) {
  pthread_mutex_lock(&mutex);
  const Counts now = counts;
  pthread_mutex_unlock(&mutex);
  return now;
}

static void record(const char *call, long *count) {
  pthread_mutex_lock(&mutex);
  const char *fault = NULL;
  if (allowed == THIS_THREAD && !pthread_equal(allowed_thread, pthread_self())) fault = "on the wrong thread";
  if (allowed == NO_THREAD) fault = "while the application might be in MPI";
  if (is_finalized) fault = "after MPI_Finalize";
  if (fault) {
    fprintf(stderr, "FAILED: rank %d called MPI_%s %s\n", rank, call, fault);
    _Exit(EXIT_FAILURE);
  }
  ++counts.calls;
  if (count) ++*count;
  pthread_mutex_unlock(&mutex);
}

int MPI_Finalize(void) {
  const int error = PMPI_Finalize();
  pthread_mutex_lock(&mutex);
  is_finalized = 1;
  pthread_mutex_unlock(&mutex);
  return error;
}

#define WATCH(name, counter, parameters, arguments) \
  int MPI_##name parameters {                       \
    record(#name, counter);                         \
    return PMPI_##name arguments;                   \
  }

/* Every callback of gpuwire_mpi.h makes one of these calls. */
WATCH(Iallreduce, NULL, (const void *in, void *out, int n, MPI_Datatype type, MPI_Op op, MPI_Comm on, MPI_Request *r),
      (in, out, n, type, op, on, r))
WATCH(Comm_set_attr, NULL, (MPI_Comm on, int key, void *value), (on, key, value))
WATCH(Iprobe, NULL, (int peer, int tag, MPI_Comm on, int *found, MPI_Status *status), (peer, tag, on, found, status))
WATCH(Comm_idup, &counts.duplicates, (MPI_Comm on, MPI_Comm *made, MPI_Request *r), (on, made, r))
WATCH(Comm_free, &counts.frees, (MPI_Comm *freed), (freed))
WATCH(Isend, &counts.sends,
      (const void *data, int n, MPI_Datatype type, int peer, int tag, MPI_Comm on, MPI_Request *r),
      (data, n, type, peer, tag, on, r))
WATCH(Issend, &counts.sends,
      (const void *data, int n, MPI_Datatype type, int peer, int tag, MPI_Comm on, MPI_Request *r),
      (data, n, type, peer, tag, on, r))
WATCH(Irecv, NULL, (void *data, int n, MPI_Datatype type, int peer, int tag, MPI_Comm on, MPI_Request *r),
      (data, n, type, peer, tag, on, r))
WATCH(Test, NULL, (MPI_Request *r, int *done, MPI_Status *status), (r, done, status))
WATCH(Cancel, NULL, (MPI_Request *r), (r))
WATCH(Error_string, NULL, (int error, char *text, int *length), (error, text, length))
