// Buffers that a capture registers with the NIC or the peer, which then bypass the GPU's view of the address.
#pragma once

#include <memory>
#include <vector>

#include "../cuda/api.hpp"

namespace standin {

struct Endpoint;

// Of a whole allocation, as it was when it was registered. The graphs that use it hold a reference.
using Registration = std::shared_ptr<const AllocationFacts>;

// Keyed by address alone, and emptied late.
class RegistrationCache {
 public:
  // For a captured call. Null if the buffer is not registered.
  Registration find_or_add(const Endpoint &self, int peer, const void *data, size_t bytes);

  // Drops what no graph uses, but only after the group has looked its own buffers up.
  void end_of_group();

 private:
  std::vector<Registration> entries_;
  unsigned groups_ = 0;
};

// The memory that one run of a kernel really reads and writes.
class RegisteredPages {
 public:
  // `data` itself, unless its allocation was freed after it was registered: then pages that the program cannot see.
  unsigned char *behind(const Registration &registration, const unsigned char *data, size_t bytes);

 private:
  std::vector<std::vector<unsigned char>> freed_pages_;
};

}  // namespace standin
