/* What a C or C++ fragment in the docs may use without declaring it. */
#include <gpuwire_mpi.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
#include <gpuwire.hpp>
#include <iostream>
#include <vector>
extern gpuwire::Communicator comm;
extern gpuwire::Group group, halo;
#else
extern gpuwire_comm *comm;
extern gpuwire_group *group, *halo;
#endif

#define CHECK(call)                    \
  do {                                 \
    if ((call) != GPUWIRE_OK) abort(); \
  } while (0)

/* The little of CUDA and NCCL that the docs mention, so that they are checked where neither is installed. */
typedef struct CUstream_st *cudaStream_t;
int cudaSetDevice(int device);
int cudaStreamSynchronize(cudaStream_t stream);
typedef struct ncclComm *ncclComm_t;
typedef enum { ncclDouble = 8 } ncclDataType_t;
int ncclGroupStart(void);
int ncclGroupEnd(void);
int ncclSend(const void *data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream);
int ncclRecv(void *data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream);

extern gpuwire_status status;
extern cudaStream_t stream;
extern int rank, size, left, right, step, steps;
extern size_t n, bytes;
extern double *u, *send, *recv;
