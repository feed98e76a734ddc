// A CUDA graph that loops on the GPU, in a conditional node. while_graph_cuda.cu has the CUDA calls.
#pragma once

#include "graph.hpp"

namespace backend {

// Whether both the CUDA runtime and the driver are 12.4 or later.
bool has_while_graphs();

// A launch runs what `queue_body` puts on the stream, and then again for as long as that leaves `*goes_on` non-zero.
// The flag is in device memory. The body may hold kernels, copies and memsets, but nothing of NCCL's.
Graph while_graph(const Stream &stream, const int *goes_on, const std::function<void()> &queue_body);

}  // namespace backend
