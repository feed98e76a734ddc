#include "memory.hpp"

#include "expect.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace suite {
namespace {

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

/// A VMM buffer is made of this many mappings, so that a large message crosses from one into the next.
constexpr size_t vmm_pieces = 2;

} // namespace

const char *name_of(Kind kind) {
  constexpr const char *names[] = {"plain", "pool", "vmm", "managed", "pinned"};
  return names[static_cast<int>(kind)];
}

Memory::Memory(const Device &device, size_t bytes, Kind kind) : device_(device), kind_(kind) {
  if (!device.gpu) {
    map_host(bytes);
    return;
  }
  switch (kind) {
  case Kind::plain: cuda::allocate(&base_, bytes); break;
  case Kind::managed: cuda::allocate_managed(&base_, bytes, cuda::attach_global); break;
  case Kind::pinned: cuda::allocate_pinned(&base_, bytes, cuda::host_portable_and_mapped); break;
  case Kind::vmm: map_vmm(bytes); break;
  case Kind::pool:
    cuda::allocate_from_pool(&base_, bytes, device.side_stream);
    device.synchronize(device.side_stream);
    break;
  }
  data_ = static_cast<uint8_t *>(base_);
}

void Memory::map_host(size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE), usable = round_up(bytes, page);
  mapped_ = usable + page;
  base_ = mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base_ == MAP_FAILED) fail(text("cannot map ", bytes, " bytes"));
  if (bytes >= 2 * MiB) madvise(base_, usable, MADV_HUGEPAGE);
  uint8_t *end = static_cast<uint8_t *>(base_) + usable;
  if (mprotect(end, page, PROT_NONE) != 0) fail("cannot protect a page");
  data_ = end - bytes;
}

void Memory::map_vmm(size_t bytes) {
  cuda::AllocationProperties properties;
  cuda::Access access;
  properties.location.id = access.location.id = device_.ordinal;
  size_t granularity = 0;
  cuda::vmm_granularity(&granularity, &properties, 0);
  mapped_ = round_up(bytes, vmm_pieces * granularity);
  cuda::vmm_reserve(&base_, mapped_, 0, nullptr, 0);
  const size_t piece = mapped_ / vmm_pieces;
  for (size_t offset = 0; offset < mapped_; offset += piece) {
    uint64_t handle = 0;
    cuda::vmm_create(&handle, piece, &properties, 0);
    cuda::vmm_map(static_cast<uint8_t *>(base_) + offset, piece, 0, handle, 0);
    cuda::vmm_release(handle);
  }
  cuda::vmm_set_access(base_, mapped_, &access, 1);
}

Memory::~Memory() {
  if (!device_.gpu) {
    munmap(base_, mapped_);
    return;
  }
  if (!device_.may_free) return;
  switch (kind_) {
  case Kind::plain:
  case Kind::managed: cuda::free(base_); break;
  case Kind::pinned: cuda::free_pinned(base_); break;
  case Kind::pool: cuda::free_to_pool(base_, device_.side_stream); break;
  case Kind::vmm:
    for (size_t offset = 0; offset < mapped_; offset += mapped_ / vmm_pieces) {
      cuda::vmm_unmap(data_ + offset, mapped_ / vmm_pieces);
    }
    cuda::vmm_free_addresses(base_, mapped_);
    break;
  }
}

Buffer::Buffer(const Device &device, size_t bytes, Kind kind)
    : device_(device), bytes_(bytes), memory_(device, round_up(bytes + 2 * guard_bytes, 256), kind) {
  device.fill(memory_.data(), guard_bytes, guard_before().key, device.side_stream);
  device.fill(data() + bytes, guard_bytes, guard_after().key, device.side_stream);
  fill_now(untouched);
}

// The keys differ between buffers and processes, or an overrun could replace one guard with a copy of another.
Device::Span Buffer::guard_before() const {
  return {memory_.data(), guard_bytes, hash(getpid(), reinterpret_cast<uintptr_t>(data()), 0)};
}

Device::Span Buffer::guard_after() const {
  return {data() + bytes_, guard_bytes, hash(getpid(), reinterpret_cast<uintptr_t>(data()), 1)};
}

void Buffer::fill_now(uint64_t key) const {
  fill(key, device_.side_stream);
  device_.synchronize(device_.side_stream);
}

void Buffer::check(size_t bytes, uint64_t key) const {
  const uint8_t *wrong = device_.find_wrong_byte({{data(), bytes, key}, guard_before(), guard_after()});
  if (!wrong) return;
  const bool inside = wrong >= data() && wrong < data() + bytes_;
  const bool unwritten = inside && !device_.find_wrong_byte({{data(), bytes_, untouched}});
  fail(text(inside ? "wrong byte" : "write outside the buffer", " at offset ", wrong - data(), " of ", bytes_,
            unwritten ? "; nothing was written" : ""));
}

} // namespace suite
