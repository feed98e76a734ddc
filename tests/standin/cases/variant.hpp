// The machine that a case runs on, and how it posts.
#pragma once

#include "harness.hpp"

namespace cases {

struct Variant {
  std::string name;
  int32_t transport;
  bool separate_hosts;
  bool committed;
  std::vector<std::pair<const char *, const char *>> settings{};

  void prepare(const Rank &rank) const {
    if (transport == GPUWIRE_TRANSPORT_NCCL) set("STANDIN_UUID", std::to_string(rank.number));
    if (separate_hosts) {
      for (const char *variable : {"GPUWIRE_HOST_ID", "NCCL_HOSTID"}) set(variable, std::to_string(rank.number));
    }
    for (const auto &[variable, value] : settings) set(variable, value);
    make_context_current();
  }
};

}  // namespace cases
