#include "survey.hpp"

#include <algorithm>

#include "environment.hpp"

namespace check {
namespace {

bool is_nccl_for_large_only(const Link& link) {
  return link.route.name() == "nccl" && !link.route.takes(latency_bytes);
}

}  // namespace

Survey::Survey(const Job& job, const Options& options, Probe& probe)
    : job_(job),
      asked_bytes_(options.bytes),
      probe_(probe),
      masks_(round_masks(job.size, options.all_pairs || job.size <= all_pairs_up_to)) {}

void Survey::plan(gpuwire::Communicator& comm) {
  const auto of_every_rank = [&](std::uint64_t mine) {
    std::vector<std::uint64_t> all(job_.size);
    all[job_.rank] = mine;
    comm.allreduce_host(all, gpuwire::Op::sum);
    return all;
  };
  const std::vector<std::uint64_t> hosts = of_every_rank(job_.host);
  const std::vector<std::uint64_t> is_off = of_every_rank(setting("GPUWIRE_DIRECT") == "off");

  for (const int mask : masks_) {
    const int peer = job_.rank ^ mask;
    if (peer >= job_.size) continue;
    const auto route_of = [&](std::size_t bytes) { return comm.route(peer, bytes); };
    for (const Route& route : find_routes(route_of, probe_.capacity())) {
      Link& link = links_.emplace_back(Link{peer, job_.rank, hosts[peer] == job_.host});
      link.route = route;
      link.bytes = std::clamp(asked_bytes_, route.smallest, route.largest);
      link.direct_is_off = is_off[peer] || is_off[job_.rank];
    }
  }
}

void Survey::measure(gpuwire::Communicator& comm) {
  in_rounds(comm, [&](Link& link) {
    probe_.measure_bandwidth(comm, link);
    if (link.route.takes(latency_bytes)) probe_.measure_latency(comm, link);
  });
}

bool Survey::lacks_nccl_latency() const { return std::any_of(links_.begin(), links_.end(), is_nccl_for_large_only); }

void Survey::measure_nccl_latency(gpuwire::Communicator& comm) {
  in_rounds(comm, [&](Link& link) {
    if (is_nccl_for_large_only(link)) probe_.measure_latency(comm, link);
  });
}

void Survey::in_rounds(gpuwire::Communicator& comm, const std::function<void(Link&)>& visit) {
  auto next = links_.begin();
  for (const int mask : masks_) {
    for (; next != links_.end() && next->from == (job_.rank ^ mask); ++next) visit(*next);
    // Also keeps every rank out of MPI, which has no timeout, until all have finished.
    comm.barrier();
  }
}

}  // namespace check
