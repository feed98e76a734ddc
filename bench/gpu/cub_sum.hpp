// CUB's plain sum, which comes with every CUDA toolkit. Only this call needs nvcc and CUB's headers.
#pragma once

#include <cuda_runtime_api.h>

namespace bench {

// As cub::DeviceReduce::Sum: with a null `scratch`, it only says how many bytes that needs.
cudaError_t cub_sum(void *scratch, size_t &scratch_bytes, const double *in, double *sum, int count,
                    cudaStream_t stream);

}  // namespace bench
