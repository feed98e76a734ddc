/* The way that reductions in host memory take between hosts. */
#include "cases.h"
#include "gpu.h"
#include "job.h"
#include "spy.h"

static long sends_in_reductions(gpuwire_comm *comm) {
  const long before = spy_counts().sends;
  reduce_and_verify(comm);
  return spy_counts().sends - before;
}

void one_sender_a_host(void) {
  gpuwire_comm *comm = create_on(MPI_COMM_WORLD);
  EXPECT((sends_in_reductions(comm) > 0) == is_first_on_host());
  EXPECT_OK(gpuwire_destroy(&comm));
}

void one_host_bits(void) {
  enum { COUNT = 4096 / sizeof(float) };
  float terms[COUNT], on_several[COUNT], on_one[COUNT];
  /* Sizes this far apart make the sum depend on the order of its terms. */
  uint64_t random = rank;
  for (int at = 0; at < COUNT; ++at) {
    random = random * 6364136223846793005u + 1442695040888963407u;
    terms[at] = (float)(int32_t)(random >> 32) / (float)(1 << (random >> 20) % 12);
  }
  gpuwire_comm *several = create_on(MPI_COMM_WORLD), *one;
  EXPECT_OK(gpuwire_allreduce_host(several, terms, on_several, COUNT, GPUWIRE_FLOAT32, GPUWIRE_SUM));
  EXPECT_OK(gpuwire_destroy(&several));

  char *host = strdup(getenv("GPUWIRE_HOST_ID"));
  gpuwire_config config = default_config();
  config.transport = GPUWIRE_TRANSPORT_HOST;
  setenv("GPUWIRE_HOST_ID", "one", 1);
  EXPECT_OK(gpuwire_create_mpi(MPI_COMM_WORLD, &config, &one));
  EXPECT_OK(gpuwire_allreduce_host(one, terms, on_one, COUNT, GPUWIRE_FLOAT32, GPUWIRE_SUM));
  EXPECT_OK(gpuwire_destroy(&one));
  setenv("GPUWIRE_HOST_ID", host, 1);
  free(host);
  EXPECT(memcmp(on_several, on_one, sizeof on_one) == 0);
}

void no_gpu_work(void) {
  gpuwire_comm *comm = create_on(MPI_COMM_WORLD);
  void *on_gpu = allocate_buffer(8);
  setenv("STANDIN_FAULTS", "cuLaunchKernel,cuGraphLaunch,cuEventRecord,cuStreamWaitEvent,connect-fails", 1);
  reduce_and_verify(comm);

  /* Shows that those faults do stop a reduction that uses the GPU. */
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT(gpuwire_allreduce(comm, on_gpu, on_gpu, 1, GPUWIRE_INT64, GPUWIRE_SUM, NULL) != GPUWIRE_OK);
  setenv("STANDIN_FAULTS", "", 1);
  EXPECT_OK(gpuwire_destroy(&comm));
}

static void reduce(void *comm) { reduce_and_verify(comm); }

/* Beside NCCL, all ranks move to the GPU for good if one that needs MPI may not call it. */
void one_rank_on_second_thread(void) {
  for (int odd = 0; odd < ranks; ++odd) {
    gpuwire_comm *comm = create_on(MPI_COMM_WORLD);
    const int uses_mpi = is_first_on_host() && thread_level != MPI_THREAD_SERIALIZED;
    EXPECT((sends_in_reductions(comm) > 0) == uses_mpi);
    if (rank == odd) {
      on_second_thread(reduce, comm);
    } else {
      reduce(comm);
    }
    const int has_moved = thread_level <= MPI_THREAD_FUNNELED && odd % setup->ranks_per_host == 0;
    EXPECT((sends_in_reductions(comm) > 0) == (uses_mpi && !has_moved));
    EXPECT_OK(gpuwire_destroy(&comm));
  }
}

static gpuwire_comm *outliving;

static int reduce_in_finalize(MPI_Comm self, int key, void *attribute, void *state) {
  (void)self, (void)key, (void)attribute, (void)state;
  spy_allow(NO_THREAD);
  reduce(outliving);
  return MPI_SUCCESS;
}

/* MPI_Finalize may wait for every rank, so rank 0 reduces from within it, once gpuwire has let go of MPI. Attributes
 * are deleted last first, so this must be the first case of its job. */
void one_rank_after_finalize(void) {
  if (rank == 0) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, reduce_in_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
  }
  outliving = create_on(MPI_COMM_WORLD);
  EXPECT((sends_in_reductions(outliving) > 0) == is_first_on_host());
  if (rank != 0) reduce(outliving);
  MPI_Finalize();
  reduce(outliving);
  EXPECT_OK(gpuwire_destroy(&outliving));
}
