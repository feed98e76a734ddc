// Lets a source that can use graphs link without CUDA.
#include "example.h"
#include "while_graph.hpp"

namespace backend {

const bool has_graphs = false;

Graph::Graph(const Stream &stream, const std::function<void()> &) : Graph(stream, nullptr) {}
Graph::Graph(const Stream &, CUgraph_st *) { fail("CUDA graph", "this build runs on the CPU"); }
Graph::~Graph() = default;

// Clang warns of private members that nothing uses.
void Graph::launch() const { (void)stream_, (void)graph_, (void)executable_; }

bool has_while_graphs() { return false; }
Graph while_graph(const Stream &stream, const int *, const std::function<void()> &body) { return Graph(stream, body); }

}  // namespace backend
