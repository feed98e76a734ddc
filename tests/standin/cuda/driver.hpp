// The stand-in driver's state. One lock guards all of it; GPU work runs outside the lock.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "../support.hpp"
#include "api.hpp"

namespace standin {

// Never destroyed: streams may still be running when the process exits.
template <class T>
T &immortal() {
  static T &value = *new T;
  return value;
}

inline std::mutex &driver_lock() { return immortal<std::mutex>(); }

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw otherwise;
}

template <class T, class Value>
void give(T *out, Value value) {
  require(out != nullptr);
  *out = value;
}

// Runs the body of a driver call, which reports an error by throwing it.
CUresult call(const char *name, const std::function<void()> &body);

// Handles are never reused, so that a stale one is always caught.
void *new_handle();

template <class T>
class Handles {
 public:
  void add(void **out, std::shared_ptr<T> object) {
    give(out, new_handle());
    live[*out] = std::move(object);
  }

  std::shared_ptr<T> get(void *handle) const {
    require(handle != nullptr, CUDA_ERROR_INVALID_HANDLE);
    const auto found = live.find(handle);
    if (found == live.end()) misuse(std::string("a destroyed or unknown ") + T::kind);
    return found->second;
  }

  std::shared_ptr<T> take(void *handle) {
    auto object = get(handle);
    live.erase(handle);
    return object;
  }

  std::map<void *, std::shared_ptr<T>> live;
};

template <class T>
Handles<T> &handles() {
  return immortal<Handles<T>>();
}

struct Stream;

struct Context {
  static constexpr const char *kind = "context";
  CUcontext handle = nullptr;
  int device = 0;
  int references = 0;  // destroyed at zero
  std::atomic<CUresult> sticky_error{CUDA_SUCCESS};
  std::set<CUcontext> peers;
  std::shared_ptr<Stream> legacy;
  std::set<std::shared_ptr<Stream>> streams;  // destroyed ones too, until their work ends
};

struct Graph {
  static constexpr const char *kind = "graph";
  std::vector<Work> nodes;  // in the order captured, which respects every dependency
  std::vector<Work> on_launch;
  bool has_host_node = false;
  std::vector<std::shared_ptr<void>> user_objects;
};

struct ExecutableGraph : Graph {
  static constexpr const char *kind = "executable graph";
};

struct Capture {
  Graph graph;
  void *handle = new_handle();  // of its graph, and its id
  Stream *origin = nullptr;
  std::thread::id thread = std::this_thread::get_id();
  int mode = 0;
  bool spoilt = false;
};

struct Stream {
  static constexpr const char *kind = "stream";
  Context *context = nullptr;
  uint64_t id = reinterpret_cast<uintptr_t>(new_handle());
  bool blocking = true;  // ordered with the legacy stream
  bool closing = false;
  std::deque<Work> queue;
  uint64_t submitted = 0;
  uint64_t completed = 0;
  std::condition_variable_any work_arrived;
  std::condition_variable_any work_completed;
  std::shared_ptr<Capture> capture;
};

// A place in a stream.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;

  bool reached() const { return !stream || stream->completed >= position; }
  void wait() const;  // lets go of the lock meanwhile
};

struct Event {
  static constexpr const char *kind = "event";
  Context *context = nullptr;
  Mark mark;
  bool captured = false;
  std::weak_ptr<Capture> capture;
};

struct Module {
  static constexpr const char *kind = "module";
  Context *context = nullptr;
  std::string text;
};

// context.cpp
Context &usable(Context &context);
Context &current_context();
bool shares_page_tables();
long device_identity(int device);
bool device_is_visible(long identity);

// stream.cpp
std::shared_ptr<Stream> start_stream(Context &context, bool blocking);
void close_stream(Stream &stream);
std::shared_ptr<Stream> find_stream(CUstream handle);
Mark submit(const std::shared_ptr<Stream> &stream, Work work);
void run_in_order(const std::vector<Work> &steps);
void synchronize(Context &context);

// capture.cpp
[[noreturn]] void spoil(Capture &capture, CUresult error);
Capture *capture_that_blocks(const Stream &stream);
void refuse_during_capture();

// memory.cpp
void allow_device_memory_on_this_thread();
void free_all(const Context &context);
size_t live_allocations();

// pointers.cpp
bool is_mapped(CUdeviceptr address, size_t bytes);

}  // namespace standin
