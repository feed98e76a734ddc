/* This rank's place in the job, and what every case needs. */
#ifndef JOB_H
#define JOB_H

#include "../../regressions/expect.h"

#define EXPECT_ERROR(call, status, part) EXPECT((call) == (status) && strstr(gpuwire_last_error(), part))

typedef enum { NO_GPU, SHARED_GPU, OWN_GPU } Gpus;

typedef struct {
  const char *name;
  int ranks_per_host; /* 0 leaves the hosts as they are. */
  Gpus gpus;
  int32_t transport; /* What AUTO should choose. */
} Setup;

extern int rank, ranks, thread_level;
extern const Setup *setup;

/* Only the lowest rank of a host needs MPI for a reduction. */
int is_first_on_host(void);

/* Its timeout is long enough for a busy machine. */
gpuwire_config default_config(void);
gpuwire_comm *create_on(MPI_Comm mpi);

/* Returns when `work` has. Under MPI_THREAD_SERIALIZED the right to call MPI goes with it. */
void on_second_thread(void (*work)(void *), void *argument);

/* Gives MPI to the calling thread, or to all, as far as a program of this thread level and transport expects that. */
void allow_mpi(void);

/* Ends create: a program written for 1.0 does not serialise its later gpuwire calls with its MPI calls. */
void keep_mpi_to_application(void);

/* Small and large sums, apart and in place, and a barrier. */
void reduce_and_verify(gpuwire_comm *comm);

/* Collective: every rank has this status, and the same last error and culprit. */
void expect_same_verdict(gpuwire_status status);

void sleep_ms(int milliseconds);
double seconds_now(void);

#endif
