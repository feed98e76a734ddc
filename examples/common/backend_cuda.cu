#include <cuda_runtime.h>

#include <cstring>

#include "backend.hpp"
#include "example.h"

namespace backend {

void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) fail(cudaGetErrorName(error), cudaGetErrorString(error));
}

void select_device() {
  int devices = 0, fewest = 0;
  const cudaError_t error = cudaGetDeviceCount(&devices);
  if (error != cudaSuccess) devices = 0;
  MPI_Allreduce(&devices, &fewest, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  if (fewest == 0) {
    const char *required = getenv("GPUWIRE_TEST_REQUIRE_GPU");
    if (error != cudaSuccess) fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
    decline(required && strcmp(required, "1") == 0 ? EXIT_FAILURE : EXIT_SKIPPED, "not run: a rank has no GPU");
  }

  MPI_Comm host;
  int local_rank;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &local_rank);
  MPI_Comm_free(&host);
  check_cuda(cudaSetDevice(local_rank % devices));
  // gpuwire takes its GPU from the current context, which cudaSetDevice alone does not make before CUDA 12.
  check_cuda(cudaFree(nullptr));
}

void *allocate(size_t bytes) {
  void *data = nullptr;
  if (bytes > 0) check_cuda(cudaMalloc(&data, bytes));
  return data;
}

void release(void *data) { check_cuda(cudaFree(data)); }

void copy(void *to, const void *from, size_t bytes, void *stream) {
  if (bytes == 0) return;
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)));
  check_cuda(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
}

Stream::Stream(bool urgent) {
  int least, greatest;
  cudaStream_t stream;
  check_cuda(cudaDeviceGetStreamPriorityRange(&least, &greatest));
  check_cuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? greatest : least));
  handle_ = stream;
}

Stream::~Stream() { check_cuda(cudaStreamDestroy(static_cast<cudaStream_t>(handle_))); }

}  // namespace backend
