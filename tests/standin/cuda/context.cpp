// Initialisation, errors, devices and contexts.
#include <pthread.h>

#include <cstring>

#include "driver.hpp"

namespace standin {
namespace {

bool initialised = false;
std::atomic<bool> is_torn_down{false};
// Never destroyed: exit handlers call the driver after thread-local destructors have run.
thread_local auto &context_stack = *new std::vector<Context *>;

// The real driver frees its state at exit, under any thread that still calls it. The delay lets such a thread show.
void tear_down() {
  if (!scripted("exit-is-slow")) return;
  is_torn_down = true;
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
}

int device_count() { return static_cast<int>(setting("STANDIN_DEVICES", 1)); }

void require_device(int device) { require(device >= 0 && device < device_count(), CUDA_ERROR_INVALID_DEVICE); }

Context &new_context(int device) {
  auto context = std::make_shared<Context>();
  context->device = device;
  handles<Context>().add(&context->handle, context);
  return *context;
}

Context &primary_context(int device) {
  require_device(device);
  Context *&context = immortal<std::map<int, Context *>>()[device];
  if (!context) context = &new_context(device);
  return *context;
}

void retain(Context &context) {
  if (context.references == 0) context.legacy = start_stream(context, true);
  ++context.references;
}

void release(Context &context) {
  require(context.references > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--context.references > 0) return;
  synchronize(context);
  for (const auto &stream : context.streams) close_stream(*stream);
  free_all(context);
  context.sticky_error = CUDA_SUCCESS;
}

int device_attribute(int attribute, int device) {
  switch (attribute) {
    case attribute_pci_bus:
      return static_cast<int>(setting("STANDIN_BUS", device_identity(0))) + device;
    case 16:  // multiprocessors
      return 132;
    case 34:  // PCI device
    case 50:  // PCI domain
      return 0;
    case 75:  // major compute capability
      return 9;
    case 88:  // pageable memory access
    case attribute_host_page_tables:
      return shares_page_tables();
    case 133:  // MPS
      return static_cast<int>(setting("STANDIN_MPS", 0));
    default:
      misuse("device attribute " + std::to_string(attribute) + " is not modelled");
  }
}

CUresult describe(CUresult error, const char **out, bool by_name) {
  switch (error) {
#define STANDIN_CASE(name, value, text) \
  case name:                            \
    *out = by_name ? #name : text;      \
    return CUDA_SUCCESS;
    STANDIN_CUDA_RESULTS(STANDIN_CASE)
#undef STANDIN_CASE
  }
  *out = nullptr;
  return CUDA_ERROR_INVALID_VALUE;
}

bool is_forked_child = false;

}  // namespace

CUresult call(const char *name, const std::function<void()> &body) {
  if (is_forked_child) misuse(std::string(name) + " in a forked child");
  for (Backoff backoff; scripted(name, "-blocks");) backoff.pause();
  forbid_during_teardown(name);
  if (scripted(name)) return CUDA_ERROR_UNKNOWN;
  const std::lock_guard lock(driver_lock());
  if (!initialised) return CUDA_ERROR_NOT_INITIALIZED;
  try {
    body();
    return CUDA_SUCCESS;
  } catch (CUresult error) {
    return error;
  }
}

void forbid_during_teardown(const char *call) {
  if (is_torn_down) misuse(std::string(call) + " while the driver's exit handlers run");
}

void *new_handle() {
  static uintptr_t last = 0x1000;
  return reinterpret_cast<void *>(last += 16);
}

Context &usable(Context &context) {
  require(context.references > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  require(context.sticky_error == CUDA_SUCCESS, context.sticky_error);
  return context;
}

Context &current_context() {
  require(!context_stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
  return usable(*context_stack.back());
}

bool shares_page_tables() { return setting("STANDIN_HOST_PAGE_TABLES", 0) != 0; }

long device_identity(int device) { return setting("STANDIN_UUID", 0) + device; }

bool device_is_visible(long identity) {
  return identity >= device_identity(0) && identity < device_identity(device_count());
}

void wait_until_idle(CUcontext context) {
  call(__func__, [&] { synchronize(*handles<Context>().get(context)); });
}

size_t live_objects() {
  const std::lock_guard lock(driver_lock());
  return handles<Stream>().live.size() + handles<Event>().live.size() + handles<Graph>().live.size() +
         handles<ExecutableGraph>().live.size() + handles<Module>().live.size() + live_allocations();
}

}  // namespace standin

using namespace standin;

extern "C" {

CUresult cuInit(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (scripted(__func__)) return CUDA_ERROR_UNKNOWN;
  if (device_count() == 0) return CUDA_ERROR_NO_DEVICE;
  const std::lock_guard lock(driver_lock());
  if (!initialised) {
    std::atexit(tear_down);
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
  }
  initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) { return describe(error, name, true); }

CUresult cuGetErrorString(CUresult error, const char **text) { return describe(error, text, false); }

CUresult cuDeviceGetCount(int *count) {
  return call(__func__, [&] { give(count, device_count()); });
}

CUresult cuDeviceGet(int *device, int ordinal) {
  return call(__func__, [&] {
    require_device(ordinal);
    give(device, ordinal);
  });
}

CUresult cuDeviceGetName(char *name, int capacity, int device) {
  return call(__func__, [&] {
    require_device(device);
    require(name && capacity > 0);
    std::snprintf(name, static_cast<size_t>(capacity), "CPU stand-in");
  });
}

CUresult cuDeviceGetUuid_v2(char *uuid, int device) {
  return call(__func__, [&] {
    require_device(device);
    const int64_t identity = device_identity(device);
    std::memcpy(uuid, "stand-in", 8);
    std::memcpy(uuid + 8, &identity, 8);
  });
}

CUresult cuDeviceGetAttribute(int *value, int attribute, int device) {
  return call(__func__, [&] {
    require_device(device);
    give(value, device_attribute(attribute, device));
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int device) {
  return call(__func__, [&] {
    give(context, primary_context(device).handle);
    retain(primary_context(device));
  });
}

CUresult cuDevicePrimaryCtxRelease_v2(int device) {
  return call(__func__, [&] { release(primary_context(device)); });
}

CUresult cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  return call(__func__, [&] {
    give(flags, 0U);
    give(active, primary_context(device).references > 0);
  });
}

CUresult cuCtxCreate_v2(CUcontext *out, unsigned, int device) {
  return call(__func__, [&] {
    require_device(device);
    Context &context = new_context(device);
    give(out, context.handle);
    retain(context);
    context_stack.push_back(&context);
  });
}

CUresult cuCtxDestroy_v2(CUcontext handle) {
  return call(__func__, [&] {
    Context &context = *handles<Context>().get(handle);
    release(context);
    if (!context_stack.empty() && context_stack.back() == &context) context_stack.pop_back();
  });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return call(__func__, [&] { give(context, context_stack.empty() ? nullptr : context_stack.back()->handle); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, [&] {
    if (!context_stack.empty()) context_stack.pop_back();
    if (context) context_stack.push_back(handles<Context>().get(context).get());
  });
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  return call(__func__, [&] {
    require(context != nullptr);
    context_stack.push_back(handles<Context>().get(context).get());
  });
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
  return call(__func__, [&] {
    require(!context_stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
    if (context) *context = context_stack.back()->handle;
    context_stack.pop_back();
  });
}

CUresult cuCtxGetDevice(int *device) {
  return call(__func__, [&] { give(device, current_context().device); });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return call(__func__, [&] {
    Context &context = current_context();
    require(flags == 0);
    require(handles<Context>().get(peer)->device != context.device, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    require(context.peers.insert(peer).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  });
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  return call(__func__, [&] {
    current_context();
    if (least) *least = 0;
    if (greatest) *greatest = -5;
  });
}

CUresult cuCtxSynchronize() {
  return call(__func__, [&] {
    Context &context = current_context();
    for (const auto &stream : context.streams) {
      if (stream->capture) spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    synchronize(context);
    usable(context);
  });
}

}  // extern "C"
