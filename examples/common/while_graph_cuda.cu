#include <cuda_runtime.h>

#include "example.h"
#include "while_graph.hpp"

namespace backend {

#if CUDART_VERSION >= 12040

namespace {

__global__ void set_condition(cudaGraphConditionalHandle condition, const int *goes_on) {
  cudaGraphSetConditional(condition, *goes_on != 0);
}

// Gives the node's body, which is empty and belongs to the node.
cudaGraph_t add_while_node(cudaGraph_t graph, cudaGraphConditionalHandle condition) {
  cudaGraphNodeParams parameters = {};
  parameters.type = cudaGraphNodeTypeConditional;
  parameters.conditional.handle = condition;
  parameters.conditional.type = cudaGraphCondTypeWhile;
  parameters.conditional.size = 1;
  cudaGraphNode_t node;
#if CUDART_VERSION >= 13000
  check_cuda(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters));
#else
  check_cuda(cudaGraphAddNode(&node, graph, nullptr, 0, &parameters));
#endif
  return parameters.conditional.phGraph_out[0];
}

}  // namespace

bool has_while_graphs() {
  int driver;
  check_cuda(cudaDriverGetVersion(&driver));
  return driver >= 12040;
}

Graph while_graph(const Stream &stream, const int *goes_on, const std::function<void()> &queue_body) {
  cudaGraph_t graph;
  cudaGraphConditionalHandle condition;
  check_cuda(cudaGraphCreate(&graph, 0));
  check_cuda(cudaGraphConditionalHandleCreate(&condition, graph, /* at each launch */ 1, cudaGraphCondAssignDefault));
  cudaGraph_t body = add_while_node(graph, condition);

  const auto handle = static_cast<cudaStream_t>(stream.get());
  check_cuda(cudaStreamBeginCaptureToGraph(handle, body, nullptr, nullptr, 0, cudaStreamCaptureModeThreadLocal));
  queue_body();
  set_condition<<<1, 1, 0, handle>>>(condition, goes_on);
  check_cuda(cudaGetLastError());
  check_cuda(cudaStreamEndCapture(handle, &body));
  return Graph(stream, graph);
}

#else

bool has_while_graphs() { return false; }

Graph while_graph(const Stream &stream, const int *, const std::function<void()> &) {
  fail("WHILE node", "this build's CUDA is older than 12.4");
  return Graph(stream, nullptr);
}

#endif

}  // namespace backend
