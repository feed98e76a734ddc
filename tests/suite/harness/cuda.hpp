// The CUDA driver, loaded at run time so that building the suite needs no toolkit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace suite::cuda {

using Handle = void *;
using Stream = void *;

inline const Stream legacy_stream = reinterpret_cast<Stream>(1);
inline const Stream per_thread_stream = reinterpret_cast<Stream>(2);
constexpr unsigned stream_blocking = 0, stream_non_blocking = 1;
constexpr unsigned host_portable_and_mapped = 3, attach_global = 1;
constexpr int not_ready = 600;
constexpr int capture_global = 0, capture_thread_local = 1, capture_relaxed = 2;
constexpr int attribute_pageable_memory_access = 88;

struct Location {
  int type = 1; // a device
  int id = 0;
};

struct AllocationProperties {
  int type = 1; // pinned
  int handle_types = 0;
  Location location;
  void *win32_metadata = nullptr;
  uint64_t flags = 0;
};

struct Access {
  Location location;
  int flags = 3; // read and write
};

/// Loads and starts the driver. Returns the reason if there is no GPU to use.
std::string load();
void *symbol(const char *name);
void expect_success(int code, const char *function);
void trace_call(const char *function);

/// A driver function. Calling it fails the case on any error; `attempt` returns the code instead.
/// Device addresses are declared as pointers, which 64-bit ABIs pass in the same way.
template <class... Parameters> struct Function {
  const char *name;

  int attempt(Parameters... arguments) const {
    return reinterpret_cast<int (*)(Parameters...)>(symbol(name))(arguments...);
  }
  void operator()(Parameters... arguments) const {
    trace_call(name);
    expect_success(attempt(arguments...), name);
  }
};

constexpr Function<unsigned> init{"cuInit"};
constexpr Function<int, const char **> error_name{"cuGetErrorName"};
constexpr Function<int *, int> device_get{"cuDeviceGet"};
constexpr Function<int *> device_count{"cuDeviceGetCount"};
constexpr Function<char *, int, int> device_name{"cuDeviceGetName"};
constexpr Function<int *, int, int> device_attribute{"cuDeviceGetAttribute"};
constexpr Function<Handle *, int> primary_retain{"cuDevicePrimaryCtxRetain"};
constexpr Function<int> primary_release{"cuDevicePrimaryCtxRelease_v2"};
constexpr Function<Handle> context_set{"cuCtxSetCurrent"};
constexpr Function<Handle *> context_get{"cuCtxGetCurrent"};
constexpr Function<Handle *, unsigned, int> context_create{"cuCtxCreate_v2"};
constexpr Function<Handle> context_destroy{"cuCtxDestroy_v2"};
constexpr Function<> context_synchronize{"cuCtxSynchronize"};

constexpr Function<Handle *, const void *> module_load{"cuModuleLoadData"};
constexpr Function<Handle *, Handle, const char *> module_function{"cuModuleGetFunction"};
constexpr Function<Handle> module_unload{"cuModuleUnload"};
constexpr Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void **,
                   void **>
    launch{"cuLaunchKernel"};

constexpr Function<Stream *, unsigned> stream_create{"cuStreamCreate"};
constexpr Function<Stream> stream_destroy{"cuStreamDestroy_v2"};
constexpr Function<Stream> stream_synchronize{"cuStreamSynchronize"};
constexpr Function<Stream> stream_query{"cuStreamQuery"};
constexpr Function<Stream, int> capture_begin{"cuStreamBeginCapture_v2"};
constexpr Function<Stream, Handle *> capture_end{"cuStreamEndCapture"};
constexpr Function<Handle> graph_destroy{"cuGraphDestroy"};
constexpr Function<Handle *, Handle, uint64_t> graph_instantiate{"cuGraphInstantiateWithFlags"};
constexpr Function<Handle, Stream> graph_launch{"cuGraphLaunch"};
constexpr Function<Handle> executable_destroy{"cuGraphExecDestroy"};

constexpr Function<void *, const void *, size_t, Stream> copy{"cuMemcpyAsync"};
constexpr Function<size_t *, size_t *> memory_info{"cuMemGetInfo_v2"};
constexpr Function<void **, size_t> allocate{"cuMemAlloc_v2"};
constexpr Function<void **, size_t, unsigned> allocate_managed{"cuMemAllocManaged"};
constexpr Function<void *> free{"cuMemFree_v2"};
constexpr Function<void **, size_t, unsigned> allocate_pinned{"cuMemHostAlloc"};
constexpr Function<void *> free_pinned{"cuMemFreeHost"};
constexpr Function<void **, size_t, Stream> allocate_from_pool{"cuMemAllocAsync"};
constexpr Function<void *, Stream> free_to_pool{"cuMemFreeAsync"};
constexpr Function<size_t *, const AllocationProperties *, int> vmm_granularity{"cuMemGetAllocationGranularity"};
constexpr Function<uint64_t *, size_t, const AllocationProperties *, uint64_t> vmm_create{"cuMemCreate"};
constexpr Function<void **, size_t, size_t, void *, uint64_t> vmm_reserve{"cuMemAddressReserve"};
constexpr Function<void *, size_t, size_t, uint64_t, uint64_t> vmm_map{"cuMemMap"};
constexpr Function<void *, size_t, const Access *, size_t> vmm_set_access{"cuMemSetAccess"};
constexpr Function<void *, size_t> vmm_unmap{"cuMemUnmap"};
constexpr Function<uint64_t> vmm_release{"cuMemRelease"};
constexpr Function<void *, size_t> vmm_free_addresses{"cuMemAddressFree"};

/// suite_spin, suite_fill and suite_verify.
extern const char kernels_ptx[];

} // namespace suite::cuda
