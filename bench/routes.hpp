// Which of gpuwire's routes a row takes, as gpuwire_route names it.
#pragma once

#include <set>

#include "contender.hpp"

namespace bench {

// The routes of this rank's sends.
class Routes {
 public:
  explicit Routes(const Rig &rig) : rig_(rig) {}

  // One group's messages. All that go to one peer take one route, by the sum of their sizes.
  void add_group(const std::vector<Transfer> &transfers);
  // To the next rank.
  void add_message(size_t bytes);
  void add_reduction() { add_message(sizeof(Word)); }

  // Such as "direct", or "direct+nccl" if they differ.
  std::string names() const;

 private:
  const Rig &rig_;
  std::set<std::string> names_;
};

// Empty where gpuwire_route cannot tell.
std::string route_of(const Rig &rig, const Workload &work);

}  // namespace bench
