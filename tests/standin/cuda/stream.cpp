// Streams, each a thread that sleeps when it has no work; events; and stream memory operations.
#include <pthread.h>
#include <sys/prctl.h>

#include <system_error>

#include "driver.hpp"

namespace standin {
namespace {

constexpr uintptr_t legacy_handle = 1;
constexpr uintptr_t per_thread_handle = 2;
constexpr unsigned stream_non_blocking = 1;

thread_local Context *running_context = nullptr;

struct PerThreadStreams {
  std::map<Context *, std::shared_ptr<Stream>> by_context;

  ~PerThreadStreams() {
    const std::lock_guard lock(driver_lock());
    for (const auto &entry : by_context) close_stream(*entry.second);
  }
};

// CUstreamBatchMemOpParams
struct MemoryOperation {
  enum : uint32_t { wait_32 = 1, write_32 = 2, wait_64 = 4, write_64 = 5 } operation;
  CUdeviceptr address;
  uint64_t value;
  uint32_t flags;
  uint64_t unused[2];
};
static_assert(sizeof(MemoryOperation) == 48);

void serve(const std::shared_ptr<Stream> &stream) {
  running_context = stream->context;
  allow_device_memory_on_this_thread();
  prctl(PR_SET_TIMERSLACK, 1000UL);
  std::unique_lock lock(driver_lock());
  for (;;) {
    stream->work_arrived.wait(lock, [&] { return stream->closing || !stream->queue.empty(); });
    if (stream->queue.empty()) break;
    Work work = std::move(stream->queue.front());
    stream->queue.pop_front();
    lock.unlock();
    if (!work_is_cancelled()) work();
    work = nullptr;
    lock.lock();
    ++stream->completed;
    stream->work_completed.notify_all();
  }
  stream->context->streams.erase(stream);
}

Mark end_of(const std::shared_ptr<Stream> &stream) { return {stream, stream->submitted}; }

void push(Stream &stream, Work work) {
  stream.queue.push_back(std::move(work));
  ++stream.submitted;
  stream.work_arrived.notify_one();
}

void hold_until(Stream &stream, const Mark &mark) {
  if (mark.reached() || mark.stream.get() == &stream) return;
  push(stream, [mark] {
    const std::lock_guard lock(driver_lock());
    mark.wait();
  });
}

// The legacy stream and the blocking streams of its context wait for each other's earlier work.
void order_with_legacy(const std::shared_ptr<Stream> &stream) {
  const Context &context = *stream->context;
  if (Capture *capture = capture_that_blocks(*stream)) spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (stream == context.legacy) {
    for (const auto &other : context.streams) {
      if (other->blocking) hold_until(*stream, end_of(other));
    }
  } else if (stream->blocking) {
    hold_until(*stream, end_of(context.legacy));
  }
}

Mark mark_for_the_host(CUstream handle) {
  const auto stream = find_stream(handle);
  if (stream->capture) spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  refuse_during_capture();
  if (stream == stream->context->legacy) order_with_legacy(stream);
  return end_of(stream);
}

std::shared_ptr<Event> event_for_the_host(void *handle) {
  const auto event = handles<Event>().get(handle);
  usable(*event->context);
  require(!event->captured, CUDA_ERROR_CAPTURED_EVENT);
  refuse_during_capture();
  return event;
}

template <class Word>
Work memory_work(CUdeviceptr address, uint64_t value, bool is_wait) {
  require(address % sizeof(Word) == 0 && is_mapped(address, sizeof(Word)));
  auto *word = reinterpret_cast<std::atomic<Word> *>(address);
  const auto target = static_cast<Word>(value);
  if (!is_wait) return [=] { word->store(target); };
  return [=] {
    // The comparison is cyclic, as CUDA's is: all ones does not release a wait.
    for (Backoff backoff; std::make_signed_t<Word>(*word - target) < 0 && !work_is_cancelled();) backoff.pause();
  };
}

Work memory_work(const MemoryOperation &step) {
  const bool is_wait = step.operation == step.wait_32 || step.operation == step.wait_64;
  if (!is_wait && step.operation != step.write_32 && step.operation != step.write_64) {
    misuse("stream memory operation " + std::to_string(step.operation) + " is not modelled");
  }
  if (is_wait && step.flags != 0) misuse("only the GEQ wait is modelled");
  return step.operation >= step.wait_64 ? memory_work<uint64_t>(step.address, step.value, is_wait)
                                        : memory_work<uint32_t>(step.address, step.value, is_wait);
}

}  // namespace

void Mark::wait() const {
  while (!reached()) stream->work_completed.wait(driver_lock());
}

std::shared_ptr<Stream> start_stream(Context &context, bool blocking) {
  auto stream = std::make_shared<Stream>();
  stream->context = &context;
  stream->blocking = blocking;
  try {
    std::thread worker(serve, stream);
    pthread_setname_np(worker.native_handle(), "standin-stream");
    worker.detach();
  } catch (const std::system_error &) {
    throw CUDA_ERROR_OUT_OF_MEMORY;
  }
  context.streams.insert(stream);
  return stream;
}

void close_stream(Stream &stream) {
  stream.closing = true;
  stream.work_arrived.notify_one();
}

std::shared_ptr<Stream> find_stream(CUstream handle) {
  const auto number = reinterpret_cast<uintptr_t>(handle);
  if (number <= legacy_handle) return current_context().legacy;
  if (number == per_thread_handle) {
    thread_local PerThreadStreams per_thread;
    auto &stream = per_thread.by_context[&current_context()];
    if (!stream || stream->closing) stream = start_stream(current_context(), true);
    return stream;
  }
  auto stream = handles<Stream>().get(handle);
  usable(*stream->context);
  require(!stream->closing, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return stream;
}

Mark submit(const std::shared_ptr<Stream> &stream, Work work) {
  if (stream->capture) {
    require(!stream->capture->spoilt, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    stream->capture->graph.nodes.push_back(std::move(work));
    return {};
  }
  order_with_legacy(stream);
  push(*stream, std::move(work));
  return end_of(stream);
}

void run_in_order(const std::vector<Work> &steps) {
  for (const Work &step : steps) {
    if (!work_is_cancelled()) step();
  }
}

void synchronize(Context &context) {
  std::vector<Mark> marks;
  for (const auto &stream : context.streams) marks.push_back(end_of(stream));
  for (const Mark &mark : marks) mark.wait();
}

CUresult launch(CUstream handle, Work work, Work on_replay, bool needs_host) {
  return call(__func__, [&] {
    const auto stream = find_stream(handle);
    require(stream->context == &current_context(), CUDA_ERROR_INVALID_HANDLE);
    submit(stream, std::move(work));
    if (stream->capture && on_replay) stream->capture->graph.on_launch.push_back(std::move(on_replay));
    if (stream->capture && needs_host) stream->capture->graph.has_host_node = true;
  });
}

bool work_is_cancelled() { return running_context->sticky_error != CUDA_SUCCESS; }

bool kernel_faults() {
  const bool faults = scripted("illegal-address");
  if (faults) running_context->sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
  return faults;
}

}  // namespace standin

using namespace standin;

extern "C" {

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
  return call(__func__, [&] {
    require(stream && flags <= stream_non_blocking);
    handles<Stream>().add(stream, start_stream(current_context(), flags != stream_non_blocking));
  });
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return cuStreamCreateWithPriority(stream, flags, 0); }

CUresult cuStreamDestroy_v2(CUstream stream) {
  return call(__func__, [&] { close_stream(*handles<Stream>().take(stream)); });
}

CUresult cuStreamQuery(CUstream stream) {
  return call(__func__, [&] { require(mark_for_the_host(stream).reached(), CUDA_ERROR_NOT_READY); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, [&] {
    const Mark mark = mark_for_the_host(stream);
    mark.wait();
    usable(*mark.stream->context);
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  return call(__func__, [&] { give(context, find_stream(stream)->context->handle); });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long *id) {
  return call(__func__, [&] {
    const auto stream = find_stream(handle);
    if (stream->capture) spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    give(id, stream->id);
  });
}

CUresult cuStreamWaitEvent(CUstream handle, void *event_handle, unsigned flags) {
  return call(__func__, [&] {
    const auto stream = find_stream(handle);
    const auto event = handles<Event>().get(event_handle);
    require(flags == 0);
    if (event->captured) {
      const auto capture = event->capture.lock();
      require(capture && (!stream->capture || stream->capture == capture), CUDA_ERROR_CAPTURED_EVENT);
      stream->capture = capture;
    } else if (!stream->capture) {
      order_with_legacy(stream);
      hold_until(*stream, event->mark);
    } else if (event->mark.stream) {
      spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    }
  });
}

CUresult cuStreamBatchMemOp_v2(CUstream stream, unsigned count, const MemoryOperation *operations, unsigned flags) {
  return call(__func__, [&] {
    current_context();
    require(operations && count > 0 && count < 256 && flags == 0);
    std::vector<Work> steps;
    for (unsigned i = 0; i < count; ++i) steps.push_back(memory_work(operations[i]));
    submit(find_stream(stream), [steps = std::move(steps)] { run_in_order(steps); });
  });
}

CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *data) {
  return launch(stream, [=] { function(data); }, nullptr, true);
}

CUresult cuEventCreate(void **handle, unsigned) {
  return call(__func__, [&] {
    auto event = std::make_shared<Event>();
    event->context = &current_context();
    handles<Event>().add(handle, event);
  });
}

CUresult cuEventRecord(void *handle, CUstream stream_handle) {
  return call(__func__, [&] {
    const auto event = handles<Event>().get(handle);
    const auto stream = find_stream(stream_handle);
    require(event->context == stream->context, CUDA_ERROR_INVALID_HANDLE);
    if (!stream->capture) order_with_legacy(stream);
    event->captured = stream->capture != nullptr;
    event->capture = stream->capture;
    event->mark = end_of(stream);
  });
}

CUresult cuEventQuery(void *event) {
  return call(__func__, [&] { require(event_for_the_host(event)->mark.reached(), CUDA_ERROR_NOT_READY); });
}

CUresult cuEventSynchronize(void *handle) {
  return call(__func__, [&] {
    const Event event = *event_for_the_host(handle);
    event.mark.wait();
    usable(*event.context);
  });
}

CUresult cuEventDestroy_v2(void *event) {
  return call(__func__, [&] { handles<Event>().take(event); });
}

}  // extern "C"
