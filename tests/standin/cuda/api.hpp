// What the stand-in driver offers to the stand-in NCCL and to the tests, with CUDA's own numbers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#define STANDIN_CUDA_RESULTS(X)                                                         \
  X(CUDA_SUCCESS, 0, "no error")                                                        \
  X(CUDA_ERROR_INVALID_VALUE, 1, "invalid argument")                                    \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2, "out of memory")                                       \
  X(CUDA_ERROR_NOT_INITIALIZED, 3, "initialization error")                              \
  X(CUDA_ERROR_NO_DEVICE, 100, "no CUDA-capable device is detected")                    \
  X(CUDA_ERROR_INVALID_DEVICE, 101, "invalid device ordinal")                           \
  X(CUDA_ERROR_INVALID_IMAGE, 200, "device kernel image is invalid")                    \
  X(CUDA_ERROR_INVALID_CONTEXT, 201, "invalid device context")                          \
  X(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, 217, "peer access is not supported")            \
  X(CUDA_ERROR_INVALID_HANDLE, 400, "invalid resource handle")                          \
  X(CUDA_ERROR_ILLEGAL_STATE, 401, "not possible in the present state")                 \
  X(CUDA_ERROR_NOT_FOUND, 500, "named symbol not found")                                \
  X(CUDA_ERROR_NOT_READY, 600, "device not ready")                                      \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700, "an illegal memory access was encountered")        \
  X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704, "peer access is already enabled")      \
  X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709, "context is destroyed")                       \
  X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712, "memory is already mapped")         \
  X(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, 713, "memory is not registered")             \
  X(CUDA_ERROR_NOT_SUPPORTED, 801, "operation not supported")                           \
  X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900, "not permitted when capturing")         \
  X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901, "an earlier error spoilt the capture")  \
  X(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, 903, "the capture began in another stream")    \
  X(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, 905, "dependency on uncaptured work")          \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906, "the legacy stream would join a capture")  \
  X(CUDA_ERROR_CAPTURED_EVENT, 907, "the event was recorded in a capture")              \
  X(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, 908, "the capture began in another thread") \
  X(CUDA_ERROR_UNKNOWN, 999, "unknown error")

enum CUresult : int {
#define STANDIN_ENUMERATOR(name, value, text) name = value,
  STANDIN_CUDA_RESULTS(STANDIN_ENUMERATOR)
#undef STANDIN_ENUMERATOR
};

using CUdeviceptr = uint64_t;
using CUcontext = void *;
using CUstream = void *;

extern "C" {
CUresult cuInit(unsigned flags);
CUresult cuDeviceGetAttribute(int *value, int attribute, int device);
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int device);
CUresult cuDevicePrimaryCtxRelease_v2(int device);
CUresult cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active);
CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuCtxSetCurrent(CUcontext context);
CUresult cuCtxPushCurrent_v2(CUcontext context);
CUresult cuCtxPopCurrent_v2(CUcontext *context);
CUresult cuCtxGetDevice(int *device);
CUresult cuStreamCreate(CUstream *stream, unsigned flags);
CUresult cuStreamQuery(CUstream stream);
CUresult cuStreamIsCapturing(CUstream stream, int *status);
CUresult cuStreamSynchronize(CUstream stream);
CUresult cuStreamBeginCapture_v2(CUstream stream, int mode);
CUresult cuStreamEndCapture(CUstream stream, void **graph);
CUresult cuEventCreate(void **event, unsigned flags);
CUresult cuEventDestroy_v2(void *event);
CUresult cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags);
CUresult cuGraphLaunch(void *executable, CUstream stream);
CUresult cuGraphDestroy(void *graph);
CUresult cuGraphExecDestroy(void *executable);
CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes);
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags);
CUresult cuMemFree_v2(CUdeviceptr address);
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream);
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream);
CUresult cuMemHostAlloc(void **data, size_t bytes, unsigned flags);
CUresult cuMemFreeHost(void *data);
CUresult cuMemHostRegister_v2(void *data, size_t bytes, unsigned flags);
CUresult cuMemHostUnregister(void *data);
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr at,
                             unsigned long long flags);
CUresult cuMemCreate(void **handle, size_t bytes, const void *properties, unsigned long long flags);
CUresult cuMemRelease(void *handle);
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, void *handle, unsigned long long flags);
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes);
CUresult cuPointerGetAttributes(unsigned count, const int *attributes, void **values, CUdeviceptr address);
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes);
}

namespace standin {

constexpr int attribute_pci_bus = 33;
constexpr int attribute_host_page_tables = 100;

// A piece of GPU work. A graph that captures it keeps a copy, and with it whatever it holds.
using Work = std::function<void()>;

// If the work is captured, `on_replay` is called inside each launch of its graph, and must not call the driver.
// With `needs_host` the graph has a host node too.
CUresult launch(CUstream stream, Work work, Work on_replay = nullptr, bool needs_host = false);

// For a kernel that is about to run: whether a scripted fault has just killed its context.
bool kernel_faults();

// For work that polls: whether a sticky error has killed its context.
bool work_is_cancelled();

// Waits for the context's streams, as freeing memory does.
void wait_until_idle(CUcontext context);

void forbid_during_teardown(const char *call);

enum class Kind { plain, imported, pool, virtual_mapping, managed, pinned, registered };

struct AllocationFacts {
  uint64_t id;  // 0 if the driver does not know the address
  Kind kind;
  CUdeviceptr start;
  size_t bytes;
};

AllocationFacts allocation_of(const void *data);

bool gpu_can_address(const void *data, size_t bytes);

// Streams, events, graphs, modules and allocations not yet destroyed.
size_t live_objects();

}  // namespace standin
