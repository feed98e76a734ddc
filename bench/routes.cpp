#include "routes.hpp"

#include <map>

namespace bench {

void Routes::add_group(const std::vector<Transfer> &transfers) {
  std::map<int, size_t> bytes_to;
  for (const Transfer &transfer : transfers) bytes_to[transfer.to_rank] += transfer.sent.bytes();
  // Halos that wrap round to their own rank say nothing of how ranks are connected.
  if (bytes_to.size() > 1) bytes_to.erase(rig_.rank);
  for (const auto &[peer, bytes] : bytes_to) names_.insert(gpuwire_route(rig_.comm, peer, bytes));
}

void Routes::add_message(size_t bytes) { names_.insert(gpuwire_route(rig_.comm, (rig_.rank + 1) % rig_.ranks, bytes)); }

std::string Routes::names() const {
  std::string joined;
  for (const std::string &name : names_) joined += (joined.empty() ? "" : "+") + name;
  return joined;
}

std::string route_of(const Rig &rig, const Workload &work) {
  const Kind kind = work.row.kind;
  // gpuwire_route speaks only of the memory that groups hold.
  if ((work.row.in_host_memory || kind == Kind::host_reduction) && gpuwire_device(rig.comm) >= 0) return "";

  Routes routes(rig);
  if (work.row.is_distribution()) {
    routes.add_message(work.bytes());
    // A broadcast or an allgather leaves the route of small messages at a lower size than a message does.
    Routes of_large(rig);
    of_large.add_message(1024 * mebibyte);
    if (kind != Kind::alltoall && work.bytes() > sizeof(Word) && routes.names() != of_large.names()) return "";
  } else if (work.is_reduction() || work.row.is_collective()) {
    routes.add_reduction();
  } else {
    routes.add_group(work.transfers);
  }
  return routes.names();
}

}  // namespace bench
