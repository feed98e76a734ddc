// A CUDA graph of the work that a function queues. graph_cuda.cu has the CUDA calls.
#pragma once

#include <functional>

#include "backend.hpp"

struct CUgraph_st;
struct CUgraphExec_st;

namespace backend {

// False on the CPU, where making a Graph ends the job.
extern const bool has_graphs;

class Graph {
 public:
  // Captures what `queue_work` puts on the stream. None of it runs yet, so the function must not wait for any.
  Graph(const Stream &stream, const std::function<void()> &queue_work);
  // Takes over a graph that was built by hand.
  Graph(const Stream &stream, CUgraph_st *graph);
  ~Graph();
  Graph(const Graph &) = delete;
  Graph &operator=(const Graph &) = delete;

  // Queues one replay on the stream.
  void launch() const;

 private:
  void *stream_;
  CUgraph_st *graph_;                     // a cudaGraph_t
  CUgraphExec_st *executable_ = nullptr;  // a cudaGraphExec_t
};

}  // namespace backend
