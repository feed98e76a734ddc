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

  void prepare(const Rank &rank, int device = 0) const {
    if (transport == GPUWIRE_TRANSPORT_NCCL) set("STANDIN_UUID", std::to_string(rank.number));
    if (separate_hosts) {
      for (const char *variable : {"GPUWIRE_HOST_ID", "NCCL_HOSTID"}) set(variable, std::to_string(rank.number));
    }
    for (const auto &[variable, value] : settings) set(variable, value);
    make_context_current(device);
  }

  gpuwire_comm *create(Rank &rank, double timeout_s = long_timeout_s) const {
    prepare(rank);
    gpuwire_comm *comm = nullptr;
    CHECK_EQUAL(rank.create(config_for(transport, long_timeout_s), &comm), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_set_timeout(comm, timeout_s), GPUWIRE_OK);
    return comm;
  }

  Variant commit() const { return {name + " committed", transport, separate_hosts, true, settings}; }

  Variant with(const std::string &label, const char *variable, const char *value) const {
    Variant changed{name + " " + label, transport, separate_hosts, committed, settings};
    changed.settings.emplace_back(variable, value);
    return changed;
  }

  Variant release(const std::string &label, const char *code) const {
    return with(label, "STANDIN_NCCL_VERSION", code);
  }
};

inline const Variant on_ipc{"IPC", GPUWIRE_TRANSPORT_IPC, false, false};
inline const Variant on_nccl{"NCCL", GPUWIRE_TRANSPORT_NCCL, false, false};
inline const Variant between_hosts{"NCCL between hosts", GPUWIRE_TRANSPORT_NCCL, true, false};

inline void add_variants(const std::string &name, int ranks, const std::vector<Variant> &variants,
                         const std::function<void(Rank &, const Variant &)> &body) {
  for (const Variant &variant : variants) {
    add_case(name + ", " + variant.name, ranks, [=](Rank &rank) { body(rank, variant); });
  }
}

}  // namespace cases
