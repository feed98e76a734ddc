#include <cuda_runtime.h>

#include "graph.hpp"

namespace backend {
namespace {

cudaGraph_t capture(cudaStream_t stream, const std::function<void()> &queue_work) {
  cudaGraph_t graph;
  // gpuwire allows any mode. This one puts no limits on the threads of MPI and other libraries.
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  queue_work();
  check_cuda(cudaStreamEndCapture(stream, &graph));
  return graph;
}

}  // namespace

const bool has_graphs = true;

Graph::Graph(const Stream &stream, const std::function<void()> &queue_work)
    : Graph(stream, capture(static_cast<cudaStream_t>(stream.get()), queue_work)) {}

Graph::Graph(const Stream &stream, cudaGraph_t graph) : stream_(stream.get()), graph_(graph) {
  check_cuda(cudaGraphInstantiateWithFlags(&executable_, graph_, 0));
}

Graph::~Graph() {
  check_cuda(cudaGraphExecDestroy(executable_));
  check_cuda(cudaGraphDestroy(graph_));
}

void Graph::launch() const { check_cuda(cudaGraphLaunch(executable_, static_cast<cudaStream_t>(stream_))); }

}  // namespace backend
