// One of each operation beside plain exchanges and reductions, for the cases that go through them all.
#pragma once

#include "operation.hpp"

#include <memory>

namespace suite {

struct NamedOperation {
  std::string name;
  bool on_host;
  bool is_collective;
  /// It moves about so many doubles from each rank. Making it is collective.
  std::function<std::unique_ptr<Operation>(Rank &, gpuwire_comm *, size_t elements)> make;
};

const std::vector<NamedOperation> &every_operation();

} // namespace suite
