// Communicators come and go, and the process does not grow.
#include "harness/process.hpp"
#include "harness/transfer.hpp"
#include "parts.hpp"

namespace suite {
namespace {

/// One cycle in five ends by abort, and in one a create fails first.
void one_cycle(Rank &rank, int cycle) {
  if (cycle % 5 == 1) {
    Creation spoilt = rank.creation();
    if (rank.index == 0) spoilt.config.transport = 99;
    rank.expect_refusal(spoilt, GPUWIRE_ERR_ARGUMENT);
  }
  Comm comm = rank.create();
  const Transfer ring(rank, comm, cycle % 5 == 3 ? 2 * MiB : KiB);
  ring.group.commit_if(cycle % 2);
  ring.run(cycle);
  if (cycle % 5 == 2) {
    rank.barrier();
    if (rank.index != 0) EXPECT_OK(ring.post(cycle));
    rank.barrier();
    if (rank.index == 0) EXPECT_OK(gpuwire_abort(comm, "one cycle in five"));
    EXPECT_STATUS(gpuwire_barrier(comm), rank.index == 0 ? GPUWIRE_ERR_ABORTED : GPUWIRE_ERR_PEER);
  }
  comm.destroy();
}

void cycles(Rank &rank, int count) {
  const Options &options = rank.options;
  const ScopedVariable quiet("GPUWIRE_LOG", "off");
  // The first cycles load libraries and fill caches.
  for (int cycle = 0; cycle < 5; ++cycle) one_cycle(rank, cycle);
  const size_t threads = all_threads().size();
  const int descriptors = count_descriptors(), mappings = count_mappings(), segments = count_library_segments();

  GrowthMeter meter(rank.device, count);
  for (int cycle = 0; cycle < count; ++cycle) {
    const During during("cycle ", cycle);
    one_cycle(rank, cycle);
    rank.barrier();
    meter.after_round(cycle);
  }

  eventually(2 + options.slack, [&] { return all_threads().size() <= threads && count_descriptors() <= descriptors; });
  EXPECT(all_threads().size() <= threads, all_threads().size(), " threads, after ", threads);
  EXPECT(count_descriptors() <= descriptors, count_descriptors(), " descriptors, after ", descriptors);
  EXPECT(count_library_segments() <= segments, count_library_segments(), " segments, after ", segments);
  // The C library keeps some stacks and arenas of threads that have ended.
  EXPECT(count_mappings() <= mappings + 64, count_mappings(), " mappings, after ", mappings);

  // A short run cannot tell a small leak from caches that are still filling.
  const double host_limit = rank.setup.nccl() ? 4.0 * MiB : 512 + 2.0 * MiB / count;
  rank.measured("host growth", meter.host_bytes_per_round(), "B/cycle");
  EXPECT(meter.host_bytes_per_round() < host_limit, "host memory grows by ", meter.host_bytes_per_round(), " a cycle");
  if (!rank.device.gpu) return;
  rank.measured("GPU growth", meter.device_bytes_per_round(), "B/cycle");
  EXPECT(meter.device_bytes_per_round() < MiB, "GPU memory grows by ", meter.device_bytes_per_round(), " a cycle");
}

} // namespace

void plan_cycles(Plan &plan) {
  const Options &options = plan.options;
  const int count = options.count > 0 ? options.count : options.rounds(1000, 50, 10);
  const double seconds_each = options.setup.nccl() ? 5 : 0.5;
  plan.add("cycles", [count](Rank &rank) { cycles(rank, count); }).lasting(60 + count * seconds_each);
}

} // namespace suite
