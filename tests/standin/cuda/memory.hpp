// The driver's table of allocations.
#pragma once

#include "driver.hpp"

namespace standin {

struct Allocation {
  Kind kind;
  size_t bytes;
  Segment memory;  // the id is valid for plain and imported memory only
  Context *context = &current_context();
  uint64_t id = reinterpret_cast<uintptr_t>(new_handle());
  int opened = 1;

  bool on_host() const { return kind == Kind::pinned || kind == Kind::registered; }
  bool hidden_from_host() const { return !on_host() && kind != Kind::managed; }
};

using Allocations = std::map<CUdeviceptr, Allocation>;

inline Allocations &allocations() { return immortal<Allocations>(); }

inline void *pointer(CUdeviceptr address) { return reinterpret_cast<void *>(address); }

inline CUdeviceptr address_of(const void *data) { return reinterpret_cast<CUdeviceptr>(data); }

// addresses.cpp
void *map_anonymous(void *at, size_t bytes, int access);
std::shared_ptr<void> reserve_addresses(Kind kind, size_t bytes);  // inaccessible until something is mapped there

// pointers.cpp
Allocations::value_type *overlapping(CUdeviceptr address, size_t bytes);

}  // namespace standin
