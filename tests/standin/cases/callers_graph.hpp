// A graph that the application has captured, and the stream that it runs on.
#pragma once

#include "harness.hpp"

namespace cases {

class CallersGraph {
 public:
  explicit CallersGraph(const std::function<void(CUstream)> &enqueue) {
    void *captured = nullptr;
    CHECK_EQUAL(cuStreamCreate(&stream, 1), CUDA_SUCCESS);
    CHECK_EQUAL(cuStreamBeginCapture_v2(stream, 0), CUDA_SUCCESS);
    enqueue(stream);
    CHECK_EQUAL(cuStreamEndCapture(stream, &captured), CUDA_SUCCESS);
    CHECK_EQUAL(cuGraphInstantiateWithFlags(&executable_, captured, 0), CUDA_SUCCESS);
    CHECK_EQUAL(cuGraphDestroy(captured), CUDA_SUCCESS);
  }
  CallersGraph(const CallersGraph &) = delete;
  ~CallersGraph() { CHECK_EQUAL(cuGraphExecDestroy(executable_), CUDA_SUCCESS); }

  void launch() const { CHECK_EQUAL(cuGraphLaunch(executable_, stream), CUDA_SUCCESS); }

  CUstream stream = nullptr;

 private:
  void *executable_ = nullptr;
};

}  // namespace cases
