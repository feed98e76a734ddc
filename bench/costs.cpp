#include "costs.hpp"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <thread>

#include "allocations.hpp"
#include "example.h"
#include "ranks.hpp"

namespace bench {
namespace {

void allocations(const Rig &rig, const Workload &work, Report &report) {
  constexpr int posts = 4 * GPUWIRE_MAX_UNFINISHED;
  std::unique_ptr<Contender> committed;
  const auto building = count_allocations([&] { committed = make_gpuwire(rig, rig.comm, work, Posting::committed); });
  // Building must allocate. If that goes unseen, a count of zero for posting would mean nothing.
  if (!on_all_ranks(building && building->by_gpuwire > 0)) return;
  committed->run();
  // A rank that stands still for a moment publishes its state, which allocates. A post's allocation is in every window.
  Allocations least{UINT64_MAX, UINT64_MAX};
  for (int window = 0; window < 3; ++window) {
    const auto posting = count_allocations([&] {
      for (int i = 0; i < posts; ++i) committed->run();
    });
    least = {std::min(least.by_gpuwire, posting->by_gpuwire), std::min(least.by_process, posting->by_process)};
  }
  const std::string name = "allocations_per_committed_post";
  report.add_cost(name, largest_of_ranks(double(least.by_gpuwire)) / posts);
  report.add_cost(name + "_whole_process", largest_of_ranks(double(least.by_process)) / posts);
}

void growth(Rig &rig, Report &report) {
  const Catalogue rebuilt{
      {"gpuwire-rebuilt", [&](const Workload &work) { return make_gpuwire(rig, rig.comm, work, Posting::rebuilt); }}};
  for (const int messages : {1000, 10000, 100000}) {
    const std::string count = std::to_string(messages);
    const RowResult row = time_row(rig, rebuilt, rig.prepare(count + "x64B"), rig.options.seconds / 4);
    report.add_row(row);
    report.add_cost("ns_per_message_of_" + count, 1e3 * row.timings[0].median_us / messages);
  }
}

// Rank 0 waits while the others sleep. All of its process's threads are counted.
void long_wait(const Rig &rig, const Workload &work, Report &report) {
  if (rig.ranks < 2) return;
  const std::unique_ptr<Contender> committed = make_gpuwire(rig, rig.comm, work, Posting::committed);
  committed->run();
  MPI_Barrier(MPI_COMM_WORLD);
  const double began = seconds_now();
  const std::clock_t cpu_before = std::clock();
  if (rig.rank != 0) std::this_thread::sleep_for(std::chrono::milliseconds(300));
  committed->run();
  const double cpu_s = double(std::clock() - cpu_before) / CLOCKS_PER_SEC;
  report.add_cost("cores_busy_in_300_ms_wait", cpu_s / (seconds_now() - began));
}

// Of a new communicator with one committed group. On NCCL that includes NCCL's own buffers, so those are measured too.
void device_memory(const Rig &rig, const Workload &work, Report &report) {
  const std::optional<double> before = device_memory_in_use();
  if (!before) return;
  gpuwire_comm *comm = create_communicator(rig);
  std::unique_ptr<Contender> committed = make_gpuwire(rig, comm, work, Posting::committed);
  committed->run();
  report.add_cost("device_mib", (*device_memory_in_use() - *before) / mebibyte);
  report.add_cost("packed_mib", double(work.bytes()) / mebibyte);
  if (gpuwire_transport(comm) == GPUWIRE_TRANSPORT_NCCL) {
    if (const auto plain = device_memory_of_nccl(rig, work)) report.add_cost("plain_nccl_mib", *plain / mebibyte);
  }
  committed.reset();
  check(gpuwire_destroy(&comm));
}

}  // namespace

void measure_costs(Rig &rig, Report &report) {
  const Workload &work = rig.prepare("130x4KiB");
  fill(work, rig.rank, 0, rig.stream);
  allocations(rig, work, report);
  long_wait(rig, work, report);
  device_memory(rig, work, report);
  growth(rig, report);
}

}  // namespace bench
