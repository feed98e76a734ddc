/* Start gpuwire from an MPI communicator. C99 or C++, and header-only, so that libgpuwire links no MPI and one
 * build of it serves every MPI library. */
#ifndef GPUWIRE_MPI_H
#define GPUWIRE_MPI_H

#include <limits.h>
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/select.h>

#include "gpuwire.h"

/* Names that start with gpuwire_detail_ or GPUWIRE_DETAIL_ are not part of the interface. */
#ifdef __cplusplus
#define GPUWIRE_DETAIL_CAST(type, value) static_cast<type>(value)
#define GPUWIRE_DETAIL_NULL nullptr
extern "C" {
#else
#define GPUWIRE_DETAIL_CAST(type, value) ((type)(value))
#define GPUWIRE_DETAIL_NULL NULL
#endif

/* select, unlike nanosleep, is declared under a strict -std=c99. */
static inline void gpuwire_detail_nap(double seconds) {
  struct timeval span;
  span.tv_sec = 0;
  span.tv_usec = GPUWIRE_DETAIL_CAST(int, seconds * 1e6);
  (void)select(0, GPUWIRE_DETAIL_NULL, GPUWIRE_DETAIL_NULL, GPUWIRE_DETAIL_NULL, &span);
}

/* The seconds since `*last_look`, which becomes now. As in the library, a gap of over 0.3 s between two looks at
 * the clock means that the job was suspended, and counts as no time. So does a clock that was set back. */
static inline double gpuwire_detail_running_time(double *last_look) {
  const double suspension_s = 0.3, now = MPI_Wtime(), gap_s = now - *last_look;
  *last_look = now;
  return gap_s > 0 && gap_s <= suspension_s ? gap_s : 0;
}

/* Whether the request completed in time. MPI moves data only while it is polled, so this polls in short bursts,
 * between naps that grow with the wait: prompt when the ranks arrive together, nearly idle when one is late. */
static inline int gpuwire_detail_mpi_wait(MPI_Request *request, double timeout_s) {
  const double burst_s = 30e-6, longest_nap_s = 1e-3;
  double last_look = MPI_Wtime(), waited_s = 0, next_nap_at = burst_s;
  for (;;) {
    int done = 0;
    double nap_s;
    if (MPI_Test(request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS) return 0;
    if (done) return 1;
    waited_s += gpuwire_detail_running_time(&last_look);
    if (!(waited_s < timeout_s)) return 0;
    if (waited_s < next_nap_at) continue;
    nap_s = waited_s / 16;
    gpuwire_detail_nap(nap_s < longest_nap_s ? nap_s : longest_nap_s);
    waited_s += gpuwire_detail_running_time(&last_look);
    next_nap_at = waited_s + burst_s;
  }
}

/* A gpuwire_allreduce_fn over MPI, for gpuwire_create. `user` points to the MPI_Comm. Collective.
 *
 * It returns non-zero if MPI reports an error, or after timeout_s, which may be INFINITY. MPI cannot cancel a
 * collective, so the reduction is then left pending, on a private buffer that is never freed: `words` is safe to
 * reuse, but that MPI communicator's collectives are out of step, and the job should end with MPI_Abort.
 *
 * Time for which the process is suspended does not count against timeout_s. */
static inline int32_t gpuwire_mpi_allreduce(uint64_t *words, size_t count, double timeout_s, void *user) {
  const size_t bytes = count * sizeof *words;
  MPI_Request request;
  void *sums;
  if (count == 0) return 0;
  if (!words || !user || count > INT_MAX) return 1;
  sums = malloc(bytes);
  if (!sums) return 1;
  memcpy(sums, words, bytes);
  if (MPI_Iallreduce(MPI_IN_PLACE, sums, GPUWIRE_DETAIL_CAST(int, count), MPI_UINT64_T, MPI_SUM,
                     *GPUWIRE_DETAIL_CAST(MPI_Comm *, user), &request) != MPI_SUCCESS) {
    free(sums);
    return 1;
  }
  if (!gpuwire_detail_mpi_wait(&request, timeout_s)) return 1;
  memcpy(words, sums, bytes);
  free(sums);
  return 0;
}

/* The callbacks of gpuwire_mpi_table, which gpuwire.h describes. Handles of MPI's travel in 64-bit words. */
typedef union gpuwire_detail_handle {
  uint64_t word;
  MPI_Comm comm;
  MPI_Request request;
  void *state;
  gpuwire_mpi_finalizing_fn finalizing;
} gpuwire_detail_handle;

static inline gpuwire_detail_handle gpuwire_detail_handle_of(uint64_t word) {
  gpuwire_detail_handle handle;
  handle.word = word;
  return handle;
}

static inline int gpuwire_detail_mpi_on_delete(MPI_Comm self, int key, void *token, void *state) {
  gpuwire_detail_handle hook;
  (void)self, (void)key;
  hook.state = state;
  hook.finalizing(token);
  return MPI_SUCCESS;
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. The attachment is this process's world rank. */
static inline int32_t gpuwire_detail_mpi_attach(void *context, gpuwire_mpi_finalizing_fn finalizing, void *token,
                                                uint64_t *attachment) {
  gpuwire_detail_handle hook;
  int key = MPI_KEYVAL_INVALID, rank = 0, error = MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  (void)context;
  hook.finalizing = finalizing;
  if (!error) error = MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, gpuwire_detail_mpi_on_delete, &key, hook.state);
  *attachment = GPUWIRE_DETAIL_CAST(uint64_t, rank);
  return error ? error : MPI_Comm_set_attr(MPI_COMM_SELF, key, token);
}

/* MPICH makes no progress in a communicator of one rank. A probe for this rank's own messages cannot fail for a peer's
 * death, and one that finds a message would return early, hence the unusual tag. */
static inline int32_t gpuwire_detail_mpi_progress(uint64_t attachment) {
  int found = 0;
  return MPI_Iprobe(GPUWIRE_DETAIL_CAST(int, attachment), 32749, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

static inline int32_t gpuwire_detail_mpi_duplicate(void *user, double timeout_s, uint64_t *duplicate) {
  /* After a timeout MPI may still write it, so it is then leaked. */
  gpuwire_detail_handle *made = GPUWIRE_DETAIL_CAST(gpuwire_detail_handle *, calloc(1, sizeof *made));
  MPI_Request request;
  int error = made ? MPI_Comm_idup(*GPUWIRE_DETAIL_CAST(MPI_Comm *, user), &made->comm, &request) : MPI_ERR_NO_MEM;
  if (!error && !gpuwire_detail_mpi_wait(&request, timeout_s)) return MPI_ERR_PENDING;
  if (!error) error = MPI_Comm_set_errhandler(made->comm, MPI_ERRORS_RETURN);
  if (!error) *duplicate = made->word;
  free(made);
  return error;
}

static inline int32_t gpuwire_detail_mpi_release(uint64_t duplicate) {
  gpuwire_detail_handle handle = gpuwire_detail_handle_of(duplicate);
  return MPI_Comm_free(&handle.comm);
}

static inline int32_t gpuwire_detail_mpi_send(uint64_t duplicate, const void *data, int32_t bytes, int32_t peer,
                                              int32_t tag, int32_t synchronous, uint64_t *request) {
  const MPI_Comm comm = gpuwire_detail_handle_of(duplicate).comm;
  gpuwire_detail_handle handle = gpuwire_detail_handle_of(0);
  const int error = synchronous ? MPI_Issend(data, bytes, MPI_BYTE, peer, tag, comm, &handle.request)
                                : MPI_Isend(data, bytes, MPI_BYTE, peer, tag, comm, &handle.request);
  *request = handle.word;
  return error;
}

static inline int32_t gpuwire_detail_mpi_recv(uint64_t duplicate, void *data, int32_t bytes, int32_t peer, int32_t tag,
                                              uint64_t *request) {
  gpuwire_detail_handle handle = gpuwire_detail_handle_of(0);
  const int error = MPI_Irecv(data, bytes, MPI_BYTE, peer < 0 ? MPI_ANY_SOURCE : peer, tag < 0 ? MPI_ANY_TAG : tag,
                              gpuwire_detail_handle_of(duplicate).comm, &handle.request);
  *request = handle.word;
  return error;
}

static inline int32_t gpuwire_detail_mpi_test(uint64_t duplicate, uint64_t *request, int32_t *done) {
  gpuwire_detail_handle handle = gpuwire_detail_handle_of(*request);
  int flag = 0;
  const int error = MPI_Test(&handle.request, &flag, MPI_STATUS_IGNORE);
  (void)duplicate;
  *done = flag;
  return error;
}

static inline int32_t gpuwire_detail_mpi_cancel(uint64_t duplicate, uint64_t *request) {
  gpuwire_detail_handle handle = gpuwire_detail_handle_of(*request);
  (void)duplicate;
  return MPI_Cancel(&handle.request);
}

static inline int32_t gpuwire_detail_mpi_describe(void *context, int32_t error, char *text, size_t capacity) {
  char whole[MPI_MAX_ERROR_STRING + 1] = {0};
  int length = 0;
  const int status = MPI_Error_string(error, whole, &length);
  (void)context;
  memcpy(text, whole, strlen(whole) < capacity ? strlen(whole) : capacity);
  return status;
}

/* The table for gpuwire_config.mpi, for a program that calls gpuwire_create itself. `*mpi` must last until then. */
static inline gpuwire_mpi_table gpuwire_mpi_table_of(MPI_Comm *mpi) {
  gpuwire_mpi_table table;
  int level = MPI_THREAD_SINGLE, is_main = 1;
  (void)MPI_Query_thread(&level);
  (void)MPI_Is_thread_main(&is_main);
  /* A program that calls MPI here, whatever its level, may do so on its main thread later. */
  if (!is_main && level < MPI_THREAD_SERIALIZED) level = MPI_THREAD_SERIALIZED;
  memset(&table, 0, sizeof table);
  table.struct_size = sizeof table;
  table.user = mpi;
  table.thread_level = level == MPI_THREAD_MULTIPLE     ? GPUWIRE_THREAD_MULTIPLE
                       : level == MPI_THREAD_SERIALIZED ? GPUWIRE_THREAD_SERIALIZED
                                                        : GPUWIRE_THREAD_FUNNELED;
  table.attach = gpuwire_detail_mpi_attach;
  table.progress = gpuwire_detail_mpi_progress;
  table.duplicate = gpuwire_detail_mpi_duplicate;
  table.release = gpuwire_detail_mpi_release;
  table.send = gpuwire_detail_mpi_send;
  table.recv = gpuwire_detail_mpi_recv;
  table.test = gpuwire_detail_mpi_test;
  table.cancel = gpuwire_detail_mpi_cancel;
  table.describe = gpuwire_detail_mpi_describe;
  return table;
}

/* Why gpuwire cannot start on `mpi`, or null. The order matters: each MPI call is fatal in the cases above it. */
static inline const char *gpuwire_detail_mpi_fault(MPI_Comm mpi, int *rank, int *size) {
  int flag = 0;
  if (MPI_Initialized(&flag) != MPI_SUCCESS || !flag) return "MPI is not initialised: call MPI_Init first";
  if (MPI_Finalized(&flag) != MPI_SUCCESS || flag) return "MPI_Finalize has already been called";
  if (mpi == MPI_COMM_NULL) return "the MPI communicator is MPI_COMM_NULL";
  if (MPI_Comm_test_inter(mpi, &flag) != MPI_SUCCESS) return "the MPI communicator is not valid";
  if (flag) return "the MPI communicator is an intercommunicator: join its groups with MPI_Intercomm_merge";
  if (MPI_Comm_rank(mpi, rank) != MPI_SUCCESS || MPI_Comm_size(mpi, size) != MPI_SUCCESS) {
    return "the MPI communicator is not valid";
  }
  return GPUWIRE_DETAIL_NULL;
}

/* The name that MPI_COMM_WORLD starts with would tell the reader of a report nothing. */
static inline void gpuwire_detail_take_mpi_name(MPI_Comm mpi, gpuwire_comm *comm) {
  char name[MPI_MAX_OBJECT_NAME + 1] = {0};
  int length = 0;
  if (MPI_Comm_get_name(mpi, name, &length) == MPI_SUCCESS && strcmp(name, "MPI_COMM_WORLD") != 0) {
    (void)gpuwire_set_name(comm, name);
  }
}

/* gpuwire_create with the ranks of `mpi`, an intracommunicator. Collective over it.
 *
 * Whatever goes through MPI later uses a duplicate, so `mpi` may be freed afterwards. `config` may be null.
 * Unless it sets null_peer, MPI_PROC_NULL means GPUWIRE_NO_PEER, so MPI_Cart_shift's results can be used as they are.
 * Reports use the name that `mpi` has now, and give each rank's number in MPI_COMM_WORLD where that differs.
 *
 * Before MPI_Init, after MPI_Finalize, and for MPI_COMM_NULL or an intercommunicator, it returns
 * GPUWIRE_ERR_ARGUMENT without communicating. For GPUWIRE_ERR_CALLBACK, see gpuwire_mpi_allreduce. */
static inline gpuwire_status gpuwire_create_mpi(MPI_Comm mpi, const gpuwire_config *config, gpuwire_comm **out) {
  /* Room for a config from any later release, whose tail gpuwire_create must see. */
  union {
    gpuwire_config config;
    unsigned char bytes[4096];
  } copy;
  const size_t shortest = offsetof(gpuwire_config, null_peer) + sizeof copy.config.null_peer;
  int rank = -1, size = 0, world_rank = -1;
  gpuwire_mpi_table table;
  gpuwire_status status;
  const char *fault = gpuwire_detail_mpi_fault(mpi, &rank, &size);
  if (fault) {
    if (out) *out = GPUWIRE_DETAIL_NULL;
    return gpuwire_refuse(fault);
  }

  /* An impossible struct_size goes through as it is, so that every rank hears of it from gpuwire_create. */
  if (!config || config->struct_size == shortest ||
      (config->struct_size >= sizeof copy.config && config->struct_size <= sizeof copy)) {
    memset(&copy, 0, sizeof copy);
    if (config) memcpy(&copy, config, config->struct_size);
    if (copy.config.struct_size < sizeof copy.config) copy.config.struct_size = sizeof copy.config;
    if (copy.config.null_peer == 0) copy.config.null_peer = MPI_PROC_NULL;
    if (copy.config.world_rank_plus_one == 0 && MPI_Comm_rank(MPI_COMM_WORLD, &world_rank) == MPI_SUCCESS) {
      copy.config.world_rank_plus_one = world_rank + 1;
    }
    table = gpuwire_mpi_table_of(&mpi);
    if (!copy.config.mpi) copy.config.mpi = &table;
    config = &copy.config;
  }
  status = gpuwire_create(rank, size, gpuwire_mpi_allreduce, &mpi, config, out);
  if (status == GPUWIRE_OK) gpuwire_detail_take_mpi_name(mpi, *out);
  return status;
}

#ifdef __cplusplus
}
#endif
#undef GPUWIRE_DETAIL_CAST
#undef GPUWIRE_DETAIL_NULL

#endif
