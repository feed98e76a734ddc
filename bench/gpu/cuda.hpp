// What the GPU peers share.
#pragma once

#include <cuda_runtime_api.h>

#include "example.h"
#include "platform.hpp"
#include "ranks.hpp"

#define CHECK_CUDA(call)                                                    \
  do {                                                                      \
    const cudaError_t result_ = (call);                                     \
    if (result_ != cudaSuccess) fail(#call, cudaGetErrorString(result_));   \
  } while (0)

namespace bench {

inline cudaStream_t raw(const backend::Stream &stream) { return static_cast<cudaStream_t>(stream.get()); }

class Event {
 public:
  Event() { CHECK_CUDA(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming)); }
  ~Event() { CHECK_CUDA(cudaEventDestroy(event_)); }
  Event(const Event &) = delete;
  Event &operator=(const Event &) = delete;

  cudaEvent_t get() const { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

void add_nccl(Catalogue &catalogue, const Rig &rig, Facts &facts);
void add_staged_mpi(Catalogue &catalogue, const Rig &rig);

}  // namespace bench
