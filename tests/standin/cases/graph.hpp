// A capture of one call on a Link.
#pragma once

#include "link.hpp"

namespace cases {

class Graph {
 public:
  Graph(const Link &link, const std::function<ncclResult_t()> &call) : link_(link) {
    void *captured = nullptr;
    CHECK_EQUAL(cuStreamBeginCapture_v2(link.stream, 0), CUDA_SUCCESS);
    link.submit(call);
    CHECK_EQUAL(cuStreamEndCapture(link.stream, &captured), CUDA_SUCCESS);
    CHECK_EQUAL(cuGraphInstantiateWithFlags(&executable_, captured, 0), CUDA_SUCCESS);
    CHECK_EQUAL(cuGraphDestroy(captured), CUDA_SUCCESS);
  }
  Graph(const Link &link, const DeviceBuffer &buffer) : Graph(link, [&] { return link.begin(buffer); }) {}
  Graph(const Graph &) = delete;
  ~Graph() { CHECK_EQUAL(cuGraphExecDestroy(executable_), CUDA_SUCCESS); }

  void launch() const { CHECK_EQUAL(cuGraphLaunch(executable_, link_.stream), CUDA_SUCCESS); }

  void run() const {
    launch();
    CHECK(soon([&] { return link_.is_idle(); }));
  }

 private:
  const Link &link_;
  void *executable_ = nullptr;
};

}  // namespace cases
