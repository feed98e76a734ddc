#include "every_operation.hpp"

#include "distribution.hpp"
#include "exact_sum.hpp"
#include "location.hpp"
#include "mixed_group.hpp"

namespace suite {
namespace {

std::vector<NamedOperation> list_operations() {
  using Made = std::unique_ptr<Operation>;
  std::vector<NamedOperation> all;
  for (const bool on_host : {false, true}) {
    const std::string form = on_host ? "host-" : "";
    for (const auto call : {Distribution::broadcast, Distribution::allgather, Distribution::alltoall}) {
      all.push_back({form + distribution_names[call], on_host, true, [=](Rank &rank, gpuwire_comm *comm, size_t count) {
                       const int root = static_cast<int>(hash(rank.seed) % rank.size);
                       const bool in_place = call == Distribution::allgather && rank.index % 2 == 1;
                       return Made(new Distributor(rank, comm, {call, 8 * count, on_host, root, in_place}));
                     }});
    }
    all.push_back({form + "exact-sum", on_host, true, [=](Rank &rank, gpuwire_comm *comm, size_t count) {
                     return Made(new Summer(rank, comm, {count, on_host}));
                   }});
  }
  all.push_back({"location", true, true, [](Rank &rank, gpuwire_comm *comm, size_t) {
                   return Made(new Locator(rank, comm, GPUWIRE_MIN));
                 }});
  for (const bool committed : {false, true}) {
    all.push_back({committed ? "committed-irregular" : "irregular", false, false,
                   [=](Rank &rank, gpuwire_comm *comm, size_t count) {
                     return Made(new MixedGroup(rank, comm, ring_traffic(rank, count), committed));
                   }});
  }
  return all;
}

} // namespace

const std::vector<NamedOperation> &every_operation() {
  static const std::vector<NamedOperation> all = list_operations();
  return all;
}

} // namespace suite
