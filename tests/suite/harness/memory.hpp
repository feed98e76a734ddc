// Allocations of every kind, and buffers with guard bytes on both sides.
#pragma once

#include "device.hpp"

namespace suite {

/// On the host transport, all memory is ordinary host memory.
enum class Kind { plain, pool, vmm, managed, pinned };
constexpr Kind all_kinds[] = {Kind::plain, Kind::pool, Kind::vmm, Kind::managed, Kind::pinned};
const char *name_of(Kind kind);

/// Exactly `bytes` long: on the host an inaccessible page follows, and on a GPU compute-sanitizer knows the end.
class Memory {
public:
  Memory(const Device &device, size_t bytes, Kind kind = Kind::plain);
  ~Memory();
  Memory(const Memory &) = delete;
  Memory &operator=(const Memory &) = delete;
  uint8_t *data() const { return data_; }

private:
  void map_host(size_t bytes);
  void map_vmm(size_t bytes);

  const Device &device_;
  Kind kind_;
  void *base_ = nullptr;
  size_t mapped_ = 0;
  uint8_t *data_ = nullptr;
};

class Buffer {
public:
  /// The pattern that a new buffer holds.
  static constexpr uint64_t untouched = 0x5EED5EED5EED5EED;

  Buffer(const Device &device, size_t bytes, Kind kind = Kind::plain);
  uint8_t *data() const { return memory_.data() + guard_bytes; }
  size_t size() const { return bytes_; }

  void fill(uint64_t key, Stream on) const { device_.fill(data(), bytes_, key, on); }
  void fill_now(uint64_t key) const;
  /// Checks every byte, and the guards.
  void expect(uint64_t key) const { check(bytes_, key); }
  void expect_guards() const { check(0, 0); }

private:
  static constexpr size_t guard_bytes = 4096;

  Device::Span guard_before() const;
  Device::Span guard_after() const;
  void check(size_t bytes, uint64_t key) const;

  const Device &device_;
  size_t bytes_;
  Memory memory_;
};

} // namespace suite
