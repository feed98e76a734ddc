// Stream capture and graphs.
#include "driver.hpp"

namespace standin {
namespace {

enum CaptureMode { mode_global, mode_thread_local, mode_relaxed };
enum CaptureStatus { status_none, status_active, status_invalidated };

thread_local int thread_mode = mode_global;

struct UserObject {
  static constexpr const char *kind = "user object";
  void *data;
  void (*destroy)(void *);

  ~UserObject() { destroy(data); }
};

std::set<Capture *> &captures() { return immortal<std::set<Capture *>>(); }

}  // namespace

void spoil(Capture &capture, CUresult error) {
  capture.spoilt = true;
  throw error;
}

// The legacy stream cannot be used while a stream that it is ordered with is capturing.
Capture *capture_that_blocks(const Stream &stream) {
  if (&stream != stream.context->legacy.get()) return nullptr;
  for (const auto &other : stream.context->streams) {
    if (other->blocking && other->capture) return other->capture.get();
  }
  return nullptr;
}

// For the calls that CUDA deems unsafe during a capture, even one in another thread: they fail, and spoil it.
void refuse_during_capture() {
  if (thread_mode == mode_relaxed) return;
  for (Capture *capture : captures()) {
    const bool own = capture->thread == std::this_thread::get_id();
    if (own ? capture->mode != mode_relaxed : capture->mode == mode_global && thread_mode == mode_global) {
      spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
  }
}

}  // namespace standin

using namespace standin;

extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(int *mode) {
  return call(__func__, [&] {
    require(mode && *mode >= mode_global && *mode <= mode_relaxed);
    std::swap(*mode, thread_mode);
  });
}

CUresult cuStreamIsCapturing(CUstream handle, int *status) {
  return call(__func__, [&] {
    const auto stream = find_stream(handle);
    require(!capture_that_blocks(*stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    give(status, !stream->capture ? status_none : stream->capture->spoilt ? status_invalidated : status_active);
  });
}

CUresult cuStreamGetCaptureInfo_v2(CUstream handle, int *status, uint64_t *id, void **graph, void **nodes, size_t *count) {
  if (nodes || count) misuse("a capture's dependencies are not modelled");
  return call(__func__, [&] {
    const auto stream = find_stream(handle);
    require(!capture_that_blocks(*stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    give(status, !stream->capture ? status_none : stream->capture->spoilt ? status_invalidated : status_active);
    if (*status != status_active) return;
    give(id, reinterpret_cast<uintptr_t>(stream->capture->handle));
    give(graph, stream->capture->handle);
  });
}

CUresult cuUserObjectCreate(void **object, void *data, void (*destroy)(void *), unsigned references, unsigned) {
  return call(__func__, [&] {
    require(references == 1);
    handles<UserObject>().add(object, std::shared_ptr<UserObject>(new UserObject{data, destroy}));
  });
}

// Only the move of a new object into a graph that is being captured is modelled.
CUresult cuGraphRetainUserObject(void *graph, void *object, unsigned references, unsigned flags) {
  return call(__func__, [&] {
    const auto is_it = [&](const Capture *capture) { return capture->handle == graph; };
    const auto found = std::find_if(captures().begin(), captures().end(), is_it);
    require(found != captures().end() && references == 1 && flags == 1);
    (*found)->graph.user_objects.push_back(handles<UserObject>().take(object));
  });
}

CUresult cuStreamBeginCapture_v2(CUstream handle, int mode) {
  return call(__func__, [&] {
    const auto stream = find_stream(handle);
    require(mode >= mode_global && mode <= mode_relaxed);
    require(stream != stream->context->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    stream->capture = std::make_shared<Capture>();
    stream->capture->origin = stream.get();
    stream->capture->mode = mode;
    captures().insert(stream->capture.get());
  });
}

CUresult cuStreamEndCapture(CUstream handle, void **graph) {
  return call(__func__, [&] {
    const auto stream = find_stream(handle);
    const auto capture = stream->capture;
    give(graph, nullptr);
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    require(capture->origin == stream.get(), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    require(capture->mode == mode_relaxed || capture->thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    captures().erase(capture.get());
    for (const auto &member : stream->context->streams) {
      if (member->capture == capture) member->capture = nullptr;
    }
    require(!capture->spoilt, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    handles<Graph>().add(graph, std::make_shared<Graph>(std::move(capture->graph)));
  });
}

CUresult cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long) {
  return call(__func__, [&] {
    current_context();
    auto copy = std::make_shared<ExecutableGraph>();
    static_cast<Graph &>(*copy) = *handles<Graph>().get(graph);
    handles<ExecutableGraph>().add(executable, copy);
  });
}

// Only whether a graph has a host node is modelled: it shows as one node, whose handle is the graph's.
CUresult cuGraphGetNodes(void *graph, void **nodes, size_t *count) {
  return call(__func__, [&] {
    handles<Graph>().get(graph);
    if (nodes) nodes[0] = graph;
    give(count, 1U);
  });
}

CUresult cuGraphNodeGetType(void *node, int *type) {
  return call(__func__, [&] { give(type, handles<Graph>().get(node)->has_host_node ? 3 : 0); });
}

CUresult cuGraphLaunch(void *executable, CUstream handle) {
  return call(__func__, [&] {
    const auto stream = find_stream(handle);
    if (stream->capture) spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    const auto graph = handles<ExecutableGraph>().get(executable);
    submit(stream, [graph] { run_in_order(graph->nodes); });
    for (const Work &notice : graph->on_launch) notice();
  });
}

CUresult cuGraphDestroy(void *graph) {
  return call(__func__, [&] { handles<Graph>().take(graph); });
}

CUresult cuGraphExecDestroy(void *executable) {
  return call(__func__, [&] { handles<ExecutableGraph>().take(executable); });
}

}  // extern "C"
