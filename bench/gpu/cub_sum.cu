#include <cub/device/device_reduce.cuh>

#include "cub_sum.hpp"

namespace bench {

cudaError_t cub_sum(void *scratch, size_t &scratch_bytes, const double *in, double *sum, int count,
                    cudaStream_t stream) {
  return cub::DeviceReduce::Sum(scratch, scratch_bytes, in, sum, count, stream);
}

}  // namespace bench
