// What the driver knows of an address.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "memory.hpp"

namespace standin {
namespace {

bool host_has_mapped(CUdeviceptr address, size_t bytes) {
  const size_t into_page = address % static_cast<size_t>(getpagesize());
  return msync(pointer(address - into_page), into_page + bytes, MS_ASYNC) == 0;
}

void give_attribute(int attribute, void *out, CUdeviceptr address) {
  const auto *entry = overlapping(address, 1);
  const Allocation *found = entry ? &entry->second : nullptr;
  const auto is = [&](Kind kind) { return found && found->kind == kind; };
  const auto put = [&](auto value) { std::memcpy(out, &value, sizeof value); };
  switch (attribute) {
    case 1:  // CONTEXT
      return put(found && !is(Kind::pool) && !is(Kind::virtual_mapping) ? found->context->handle : nullptr);
    case 2:  // MEMORY_TYPE
      return put(!found ? 0 : found->on_host() ? 1 : 2);
    case 3:  // DEVICE_POINTER
      return put(found ? address : 0);
    case 7:  // BUFFER_ID
      return put(found ? found->id : 0);
    case 8:  // IS_MANAGED
      return put(int(is(Kind::managed)));
    case 9:  // DEVICE_ORDINAL
      return put(found ? found->context->device : -2);
    case 10:  // IS_LEGACY_CUDA_IPC_CAPABLE
      return put(int(is(Kind::plain)));
    case 11:  // RANGE_START_ADDR
      return put(found ? entry->first : 0);
    case 12:  // RANGE_SIZE
      return put(found ? found->bytes : 0);
    default:
      misuse("pointer attribute " + std::to_string(attribute) + " is not modelled");
  }
}

}  // namespace

Allocations::value_type *overlapping(CUdeviceptr address, size_t bytes) {
  const auto after = allocations().lower_bound(address + bytes);
  if (after == allocations().begin()) return nullptr;
  auto &entry = *std::prev(after);
  return entry.first + entry.second.bytes > address ? &entry : nullptr;
}

bool is_mapped(CUdeviceptr address, size_t bytes) {
  const auto *entry = overlapping(address, 1);
  if (!entry) return false;
  const size_t room = entry->first + entry->second.bytes - address;
  return bytes <= room || (entry->second.kind == Kind::virtual_mapping && is_mapped(address + room, bytes - room));
}

AllocationFacts allocation_of(const void *data) {
  const std::lock_guard lock(driver_lock());
  const auto *entry = overlapping(address_of(data), 1);
  if (!entry) return {};
  return {entry->second.id, entry->second.kind, entry->first, entry->second.bytes};
}

bool gpu_can_address(const void *data, size_t bytes) {
  const std::lock_guard lock(driver_lock());
  const CUdeviceptr address = address_of(data);
  return is_mapped(address, bytes) || (shares_page_tables() && host_has_mapped(address, bytes));
}

}  // namespace standin

using namespace standin;

extern "C" {

CUresult cuPointerGetAttributes(unsigned count, const int *attributes, void **values, CUdeviceptr address) {
  return call(__func__, [&] {
    require(count > 0 && attributes && values);
    for (unsigned i = 0; i < count; ++i) give_attribute(attributes[i], values[i], address);
  });
}

}  // extern "C"
