#include <cstdlib>
#include <cstring>

#include "backend.hpp"
#include "example.h"

namespace backend {

void select_device() {}

void *allocate(size_t bytes) {
  constexpr size_t cache_line = 64;
  void *data = std::aligned_alloc(cache_line, (bytes / cache_line + 1) * cache_line);
  if (!data) fail("aligned_alloc", "out of memory");
  return data;
}

void release(void *data) { std::free(data); }

void copy(void *to, const void *from, size_t bytes, void *) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

Stream::Stream(bool) {}
Stream::~Stream() = default;

}  // namespace backend
