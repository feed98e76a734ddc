#include "../harness/reduction.hpp"
#include "../harness/transfer.hpp"
#include "../parts.hpp"

namespace suite {
namespace {

/// Checks the values, and that their bits are the same on all ranks and in each of `runs`.
void expect_reduction(Rank &rank, const Reduction &reduction, int runs = 1) {
  const During during(reduction.describe());
  Reducer reducer(rank, rank.comm(), reduction);
  std::optional<uint64_t> first_bits;
  for (int run = 0; run < runs; ++run) {
    reducer.prepare(0);
    // The order of arrival must not change the order of the sum.
    if (runs > 1 && rank.index == run % rank.size) sleep_for(0.01);
    EXPECT_OK(reducer.post_and_wait());
    const uint64_t bits = reducer.expect_result(0);
    EXPECT(rank.same_everywhere(bits), "the ranks' results differ");
    EXPECT(bits == first_bits.value_or(bits), "run ", run, " differs from the first");
    first_bits = bits;
  }
}

void every_type_and_operation(Rank &rank, bool on_host) {
  for (const int32_t type : {GPUWIRE_INT32, GPUWIRE_INT64, GPUWIRE_UINT64, GPUWIRE_FLOAT32, GPUWIRE_FLOAT64}) {
    for (const int32_t op : {GPUWIRE_SUM, GPUWIRE_MIN, GPUWIRE_MAX}) {
      expect_reduction(rank, {1031, type, op, on_host, (type + op) % 2 == 0});
    }
  }
}

void counts_from_zero(Rank &rank, bool on_host) {
  for (const size_t count : {0, 1, 2, 7, 65537, 600001}) {
    for (const bool in_place : {false, true}) {
      expect_reduction(rank, {count, in_place ? GPUWIRE_FLOAT32 : GPUWIRE_INT64, GPUWIRE_SUM, on_host, in_place});
    }
  }
  if (on_host) EXPECT_OK(gpuwire_allreduce_host(rank.comm(), nullptr, nullptr, 0, GPUWIRE_INT32, GPUWIRE_MAX));
  else EXPECT_OK(gpuwire_allreduce(rank.comm(), nullptr, nullptr, 0, GPUWIRE_INT32, GPUWIRE_MAX, rank.stream));
  EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
}

void tens_of_mib(Rank &rank, bool on_host) {
  const size_t bytes = rank.device.scaled((rank.options.quick ? 20 : 40) * MiB);
  expect_reduction(rank, {bytes / 8 + 3, GPUWIRE_FLOAT64, GPUWIRE_SUM, on_host, on_host});
}

void same_bits_run_after_run(Rank &rank, bool on_host) {
  for (const size_t count : {50, 200003}) expect_reduction(rank, {count, GPUWIRE_FLOAT32, GPUWIRE_SUM, on_host}, 4);
}

void between_groups(Rank &rank) {
  const OwnStream other(rank.device);
  const Transfer loose(rank, rank.comm(), 100 * KiB), committed(rank, rank.comm(), 2 * MiB);
  EXPECT_OK(gpuwire_group_commit(committed.group));
  Reducer first(rank, rank.comm(), {5}), second(rank, rank.comm(), {40000, GPUWIRE_INT32, GPUWIRE_MAX});
  Reducer on_host(rank, rank.comm(), {9, GPUWIRE_UINT64, GPUWIRE_MIN, true});
  for (int round = 0; round < rank.options.rounds(100, 30, 4); ++round) {
    for (Reducer *reducer : {&first, &second, &on_host}) reducer->prepare(round);
    EXPECT_OK(loose.post(2 * round));
    EXPECT_OK(first.post(other));
    EXPECT_OK(committed.post(2 * round + 1));
    EXPECT_OK(second.post(rank.stream));
    if (round % 2) EXPECT_OK(gpuwire_barrier(rank.comm()));
    EXPECT_OK(on_host.post(nullptr));
    for (const Stream stream : {Stream{other}, rank.stream}) EXPECT_OK(gpuwire_wait_stream(rank.comm(), stream));
    for (const Reducer *reducer : {&first, &second, &on_host}) reducer->expect_result(round);
    loose.expect_arrived(2 * round);
    committed.expect_arrived(2 * round + 1);
  }
}

// The input appears, and the output is taken away, by work on the stream.
void in_stream_order(Rank &rank) {
  Reducer reducer(rank, rank.comm(), {1000});
  const Buffer &in = reducer.input(), &out = reducer.output();
  const Buffer staged(rank.device, in.size()), taken(rank.device, out.size());
  reducer.prepare(0);
  rank.device.copy_now(staged.data(), in.data(), in.size());
  in.fill_now(Buffer::untouched);

  // Where a reduction waits for its stream, nothing could release a hold.
  if (rank.options.needs_caller()) rank.device.spin(0.02, rank.stream);
  else rank.device.hold(rank.stream);
  rank.device.copy(in.data(), staged.data(), in.size(), rank.stream);
  EXPECT_OK(reducer.post(rank.stream));
  rank.device.copy(taken.data(), out.data(), out.size(), rank.stream);
  rank.barrier();
  sleep_for(0.01 * rank.index);
  rank.device.release();
  EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
  rank.device.copy_now(out.data(), taken.data(), out.size());
  reducer.expect_result(0);
}

void barrier_waits_for_all(Rank &rank) {
  gpuwire_comm *comm = rank.comm();
  for (int late = 0; late < rank.size; ++late) {
    if (rank.index == late) sleep_for(0.02);
    rank.mark(Mark::posted);
    EXPECT_OK(gpuwire_barrier(comm));
    EXPECT(rank.marked(Mark::posted, (late + 1) * rank.size), "left the barrier before rank ", late, " came");
  }
}

void on_any_number_of_ranks(Rank &rank) {
  for (const bool on_host : {false, true}) {
    for (const size_t count : {1, 100003}) {
      expect_reduction(rank, {count, GPUWIRE_FLOAT64, GPUWIRE_SUM, on_host}, 2);
      expect_reduction(rank, {count, GPUWIRE_INT32, GPUWIRE_MIN, on_host, true});
    }
  }
  barrier_waits_for_all(rank);
  Transfer(rank, rank.comm(), 100).run();
}

} // namespace

void plan_reductions(Plan &plan) {
  const auto add = [&](const std::string &name, void (*body)(Rank &, bool)) {
    plan.add("reductions/" + name, [body](Rank &rank) { body(rank, false); });
    plan.add("reductions/" + name + "/host-memory", [body](Rank &rank) { body(rank, true); });
  };
  add("types-and-operations", every_type_and_operation);
  add("counts", counts_from_zero);
  add("tens-of-mib", tens_of_mib);
  add("same-bits", same_bits_run_after_run);
  plan.add("reductions/between-groups", between_groups);
  plan.add("reductions/barrier", barrier_waits_for_all);
  if (plan.options.setup.gpu()) plan.add("reductions/stream-order", in_stream_order);

  // On a GPU, more ranks than usual would mean starting more processes.
  const int most = plan.options.setup.host() ? 7 : plan.options.ranks - 1;
  for (int ranks = 1; ranks <= most; ++ranks) {
    plan.add(text("reductions/on-", ranks, "-ranks"), on_any_number_of_ranks).with_ranks(ranks);
  }
}

} // namespace suite
