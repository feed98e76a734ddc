// Memory of every kind, copies and IPC handles.
#include "memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace standin {
namespace {

constexpr size_t device_bytes = size_t(16) << 30;
constexpr size_t granularity = 2 << 20;
constexpr size_t dirty_bytes = 256 << 10;
constexpr int as_file_descriptor = 1;
constexpr size_t staged_copy_bytes = 64 << 10;

struct PhysicalMemory {
  static constexpr const char *kind = "physical memory handle";
  int file = -1;  // only if it can be shared
  bool is_imported = false;

  ~PhysicalMemory() {
    if (file >= 0) close(file);
  }
};

struct IpcHandle {
  int64_t pid;
  int64_t device_identity;
  uint64_t bytes;
  int64_t segment;
  char unused[32];
};
static_assert(sizeof(IpcHandle) == 64);

// Where the CPU has protection keys, only streams can touch device memory, and the host faults as on a real GPU.
int device_key() {
  static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  return key;
}

Allocation &allocation_at(CUdeviceptr address, std::initializer_list<Kind> kinds,
                          CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  const auto found = allocations().find(address);
  require(found != allocations().end() && std::count(kinds.begin(), kinds.end(), found->second.kind), otherwise);
  return found->second;
}

CUdeviceptr enter(void *data, Allocation allocation) {
  if (overlapping(address_of(data), allocation.bytes)) misuse("host memory was unmapped while still registered");
  if (allocation.hidden_from_host()) pkey_mprotect(data, allocation.bytes, PROT_READ | PROT_WRITE, device_key());
  allocations().emplace(address_of(data), std::move(allocation));
  return address_of(data);
}

CUdeviceptr allocate(Kind kind, size_t bytes) {
  Allocation allocation{kind, bytes, {}};
  require(bytes > 0);
  require(bytes <= device_bytes, CUDA_ERROR_OUT_OF_MEMORY);
  if (kind != Kind::pool) refuse_during_capture();
  allocation.memory.address = reserve_addresses(kind, bytes);
  void *data = allocation.memory.address.get();
  if (kind == Kind::plain) {
    // Attached twice for a moment, so that the segment never lacks an owner.
    const Segment segment = Segment::create(bytes);
    require(segment.address && shmat(segment.id, data, SHM_REMAP) == data, CUDA_ERROR_OUT_OF_MEMORY);
    allocation.memory.id = segment.id;
  } else {
    map_anonymous(data, bytes, PROT_READ | PROT_WRITE);
  }
  std::memset(data, 0xA5, std::min(bytes, dirty_bytes));  // fresh memory is not zero
  return enter(data, std::move(allocation));
}

// Freeing waits for every stream of the context, so it blocks behind a stuck exchange.
void release(CUdeviceptr address, std::initializer_list<Kind> kinds, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  current_context();
  refuse_during_capture();
  synchronize(*allocation_at(address, kinds, otherwise).context);
  allocations().erase(address);
}

// Pageable memory makes a copy wait for the stream, but for a small source, which is staged at once.
void copy(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream handle, bool wait) {
  const auto stream = find_stream(handle);
  if (bytes == 0) return;
  const bool to_pageable = !overlapping(to, 1), from_pageable = !overlapping(from, 1);
  require(to && from && (to_pageable || is_mapped(to, bytes)) && (from_pageable || is_mapped(from, bytes)));
  Work work = [=] { std::memmove(pointer(to), pointer(from), bytes); };
  const bool staged = from_pageable && bytes <= staged_copy_bytes && !stream->capture;
  if (staged) {
    work = [to, source = std::string(static_cast<const char *>(pointer(from)), bytes)] {
      std::memcpy(pointer(to), source.data(), source.size());
    };
  }
  const Mark mark = submit(stream, std::move(work));
  if (wait || to_pageable || (from_pageable && !staged)) mark.wait();
  usable(*stream->context);
}

}  // namespace

void allow_device_memory_on_this_thread() {
  if (device_key() >= 0) pkey_set(device_key(), 0);
}

void free_all(const Context &context) {
  for (auto entry = allocations().begin(); entry != allocations().end();) {
    entry = entry->second.context == &context ? allocations().erase(entry) : std::next(entry);
  }
}

size_t live_allocations() { return allocations().size(); }

}  // namespace standin

using namespace standin;

extern "C" {

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
  return call(__func__, [&] { give(address, allocate(Kind::plain, bytes)); });
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned) {
  return call(__func__, [&] { give(address, allocate(Kind::managed, bytes)); });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return call(__func__, [&] {
    if (address) release(address, {Kind::plain, Kind::managed, Kind::pool});
  });
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    find_stream(stream);
    give(address, allocate(Kind::pool, bytes));
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return call(__func__, [&] {
    submit(find_stream(stream), [kept_until_now = allocation_at(address, {Kind::pool}).memory] {});
    allocations().erase(address);
  });
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
  return call(__func__, [&] {
    current_context();
    size_t used = 0;
    for (const auto &entry : allocations()) used += entry.second.hidden_from_host() ? entry.second.bytes : 0;
    give(free_bytes, device_bytes - std::min(used, device_bytes));
    give(total_bytes, device_bytes);
  });
}

CUresult cuMemHostAlloc(void **data, size_t bytes, unsigned) {
  return call(__func__, [&] { give(data, pointer(allocate(Kind::pinned, bytes))); });
}

CUresult cuMemFreeHost(void *data) {
  return call(__func__, [&] { release(address_of(data), {Kind::pinned}); });
}

CUresult cuMemHostRegister_v2(void *data, size_t bytes, unsigned) {
  return call(__func__, [&] {
    require(data && bytes > 0);
    refuse_during_capture();
    require(!overlapping(address_of(data), bytes), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    enter(data, {Kind::registered, bytes, {}});
  });
}

CUresult cuMemHostUnregister(void *data) {
  return call(__func__, [&] { release(address_of(data), {Kind::registered}, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED); });
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *data, unsigned flags) {
  return call(__func__, [&] {
    current_context();
    const auto *entry = overlapping(address_of(data), 1);
    require(flags == 0 && entry && entry->second.on_host());
    give(address, address_of(data));
  });
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const void *, int) {
  return call(__func__, [&] { give(bytes, granularity); });
}

CUresult cuMemCreate(void **handle, size_t bytes, const void *properties, unsigned long long) {
  return call(__func__, [&] {
    require(properties && bytes > 0 && bytes % granularity == 0);
    auto memory = std::make_shared<PhysicalMemory>();
    if (static_cast<const int *>(properties)[1] == as_file_descriptor) {
      memory->file = memfd_create("standin", MFD_CLOEXEC);
      const std::string dirt(4096, '\xA5');
      require(memory->file >= 0 && ftruncate(memory->file, static_cast<off_t>(bytes)) == 0 &&
                  write(memory->file, dirt.data(), dirt.size()) > 0,
              CUDA_ERROR_OUT_OF_MEMORY);
    }
    handles<PhysicalMemory>().add(handle, memory);
  });
}

CUresult cuMemExportToShareableHandle(int *file, void *handle, int type, unsigned long long) {
  return call(__func__, [&] {
    const int copy = fcntl(handles<PhysicalMemory>().get(handle)->file, F_DUPFD_CLOEXEC, 0);
    require(type == as_file_descriptor && copy >= 0);
    give(file, copy);
  });
}

CUresult cuMemImportFromShareableHandle(void **handle, void *file, int type) {
  return call(__func__, [&] {
    auto memory = std::make_shared<PhysicalMemory>();
    memory->file = fcntl(static_cast<int>(reinterpret_cast<intptr_t>(file)), F_DUPFD_CLOEXEC, 0);
    memory->is_imported = true;
    require(type == as_file_descriptor && memory->file >= 0);
    handles<PhysicalMemory>().add(handle, memory);
  });
}

CUresult cuMemRelease(void *handle) {
  return call(__func__, [&] { handles<PhysicalMemory>().take(handle); });
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  return call(__func__, [&] { give(address, address_of(map_anonymous(nullptr, bytes, PROT_NONE))); });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return call(__func__, [&] { require(!overlapping(address, bytes) && munmap(pointer(address), bytes) == 0); });
}

// Each mapping is an allocation of its own, and gets fresh memory unless that can be shared.
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t, void *handle, unsigned long long) {
  return call(__func__, [&] {
    const auto memory = handles<PhysicalMemory>().get(handle);
    require(bytes > 0 && bytes % granularity == 0 && !overlapping(address, bytes));
    const bool is_shared = memory->file >= 0 && !(memory->is_imported && scripted("peer-stores-are-lost"));
    void *data = is_shared ? mmap(pointer(address), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory->file, 0)
                           : map_anonymous(pointer(address), bytes, PROT_READ | PROT_WRITE);
    require(data == pointer(address), CUDA_ERROR_OUT_OF_MEMORY);
    enter(data, {Kind::virtual_mapping, bytes, {}});
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const void *, size_t) {
  return call(__func__, [&] { require(is_mapped(address, bytes)); });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  return call(__func__, [&] {
    allocation_at(address, {Kind::virtual_mapping});
    allocations().erase(allocations().find(address), allocations().lower_bound(address + bytes));
    map_anonymous(pointer(address), bytes, PROT_NONE);
  });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call(__func__, [&] { copy(to, from, bytes, stream, false); });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    require(bytes == 0 || is_mapped(to, bytes));
    copy(to, address_of(from), bytes, stream, false);
  });
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return call(__func__, [&] { copy(to, from, bytes, nullptr, true); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    require(bytes == 0 || is_mapped(to, bytes));
    submit(find_stream(stream), [=] {
      // Shared pages read as zero once removed, and then take no memory until they are used.
      const bool is_whole_pages = value == 0 && (to | bytes) % granularity == 0;
      if (!is_whole_pages || madvise(pointer(to), bytes, MADV_REMOVE) != 0) std::memset(pointer(to), value, bytes);
    });
  });
}

CUresult cuIpcGetMemHandle(IpcHandle *handle, CUdeviceptr address) {
  return call(__func__, [&] {
    current_context();
    const auto *entry = overlapping(address, 1);
    require(entry && entry->second.kind == Kind::plain);
    const Allocation &whole = entry->second;
    give(handle, IpcHandle{getpid(), device_identity(whole.context->device), whole.bytes, whole.memory.id, {}});
  });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, IpcHandle handle, unsigned) {
  return call(__func__, [&] {
    current_context();
    refuse_during_capture();
    require(handle.bytes > 0);
    require(handle.pid != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    require(device_is_visible(handle.device_identity), CUDA_ERROR_INVALID_DEVICE);
    for (auto &[start, allocation] : allocations()) {
      if (allocation.kind != Kind::imported || allocation.memory.id != handle.segment) continue;
      ++allocation.opened;
      return give(address, start);
    }
    const Segment segment = Segment::attach(static_cast<int>(handle.segment));
    require(segment.address != nullptr, CUDA_ERROR_INVALID_HANDLE);
    give(address, enter(segment.address.get(), {Kind::imported, handle.bytes, segment}));
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return call(__func__, [&] {
    current_context();
    if (--allocation_at(address, {Kind::imported}).opened == 0) release(address, {Kind::imported});
  });
}

}  // extern "C"
