// Broadcast, allgather and all-to-all.
#include "../harness/distribution.hpp"
#include "../harness/every_operation.hpp"
#include "../harness/reduction.hpp"
#include "../parts.hpp"

namespace suite {
namespace {

constexpr Distribution::Call all_calls[] = {Distribution::broadcast, Distribution::allgather, Distribution::alltoall};

/// A second round runs a remembered plan.
void distribute(Rank &rank, const Distribution &distribution, int rounds = 2) {
  const During during(distribution.describe());
  Distributor distributor(rank, rank.comm(), distribution);
  for (int round = 0; round < rounds; ++round) distributor.run(round);
}

void every_root(Rank &rank, bool on_host) {
  for (int root = 0; root < rank.size; ++root) distribute(rank, {Distribution::broadcast, 1001, on_host, root}, 1);
}

void no_bytes(Rank &rank, bool on_host) {
  gpuwire_comm *comm = rank.comm();
  const int root = rank.size - 1;
  for (const Distribution::Call call : all_calls) distribute(rank, {call, 0, on_host, root});
  EXPECT_OK(on_host ? gpuwire_broadcast_host(comm, nullptr, 0, root)
                    : gpuwire_broadcast(comm, nullptr, 0, root, rank.stream));
  EXPECT_OK(on_host ? gpuwire_allgather_host(comm, nullptr, nullptr, 0)
                    : gpuwire_allgather(comm, nullptr, nullptr, 0, rank.stream));
  EXPECT_OK(on_host ? gpuwire_alltoall_host(comm, nullptr, nullptr, 0)
                    : gpuwire_alltoall(comm, nullptr, nullptr, 0, rank.stream));
  EXPECT_OK(gpuwire_wait_stream(comm, rank.stream));
}

void random_sizes(Rank &rank, bool on_host) {
  // Ranks need not agree on alignment, on the kind of memory, or on working in place.
  Random agreed(rank.seed), own(hash(rank.seed, rank.index));
  const auto offset = [&] { return own.one_in(2) ? 0 : own.below(16); };
  for (int number = 0; number < rank.options.rounds(100, 50, 20); ++number) {
    for (const Distribution::Call call : all_calls) {
      const size_t bytes = agreed.size_up_to_bits(rank.options.quick ? 18 : 21);
      distribute(rank, {call, bytes, on_host, agreed.between(0, rank.size - 1),
                        call == Distribution::allgather && own.one_in(2), offset(), offset(),
                        all_kinds[own.below(std::size(all_kinds))]});
    }
  }
}

// On a GPU these go in one launch, in a launch for each step, and by the route of large messages. Over NCCL they go with
// a checksum, and with a second sum.
void sizes_round_the_limits(Rank &rank) {
  for (const size_t beyond : {0, 1}) {
    for (const size_t limit : {4 * KiB, 8 * KiB, 256 * KiB}) {
      distribute(rank, {Distribution::broadcast, limit + beyond, false, rank.size - 1});
    }
    for (const size_t limit : {4 * KiB, 64 * KiB / rank.size / 8 * 8, 256 * KiB / std::max(rank.size - 1, 1)}) {
      distribute(rank, {Distribution::allgather, limit + beyond, false, 0, rank.index % 2 == 1});
    }
  }
}

// The quick sizes still take three rounds through staging slots and through the bounce buffer.
void large_sizes(Rank &rank, bool on_host) {
  const bool quick = rank.options.quick;
  const size_t whole = (quick ? 4 : 48) * MiB + 48, part = whole / rank.size / 16 * 16 + 16;
  const int rounds = quick ? 1 : 2;
  for (const size_t odd : {0, 3}) {
    if (quick && (odd != 0) != on_host) continue;
    distribute(rank, {Distribution::broadcast, whole + odd, on_host, rank.size - 1}, rounds);
    distribute(rank, {Distribution::allgather, part + odd, on_host, 0, rank.index % 2 == 1}, rounds);
    distribute(rank, {Distribution::alltoall, part + odd, on_host}, rounds);
  }
}

// The root of a broadcast has nothing to receive, and must wait all the same.
void none_finishes_early(Rank &rank, bool on_host) {
  int arrivals = 0;
  for (const Distribution::Call call : all_calls) {
    for (const size_t bytes : {0, 8}) {
      Distributor distributor(rank, rank.comm(), {call, bytes, on_host});
      distributor.run(0);
      if (rank.index == rank.size - 1) sleep_for(0.01);
      rank.mark(Mark::posted);
      distributor.run(1);
      EXPECT(rank.marked(Mark::posted, arrivals += rank.size), "the ", distribution_names[call], " of ", bytes,
             " bytes finished before every rank had called it");
    }
  }
}

void among_other_operations(Rank &rank) {
  Random random(rank.seed);
  std::vector<std::unique_ptr<Operation>> operations;
  for (const NamedOperation &named : every_operation()) operations.push_back(named.make(rank, rank.comm(), 300));
  Reducer reducer(rank, rank.comm(), {300});
  for (int round = 0; round < rank.options.rounds(100, 30, 4); ++round) {
    random.shuffle(operations);
    reducer.prepare(round);
    for (const auto &operation : operations) operation->prepare(round);
    const size_t before_reduction = random.below(operations.size());
    for (size_t index = 0; index < operations.size(); ++index) {
      EXPECT_OK(operations[index]->post());
      if (index == before_reduction) EXPECT_OK(reducer.post(rank.stream));
    }
    EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
    reducer.expect_result(round);
    for (const auto &operation : operations) operation->expect_result(round);
  }
}

void each_operation_once(Rank &rank) {
  for (const NamedOperation &named : every_operation()) {
    const During during(named.name);
    for (const size_t elements : {1, 5003}) named.make(rank, rank.comm(), elements)->run();
  }
  for (const bool on_host : {false, true}) every_root(rank, on_host);
}

// Beside NCCL: the first call is given up half done, and made again through the GPU, like the next.
void one_rank_cannot_call_mpi(Rank &rank, const NamedOperation &named) {
  const Comm comm = rank.create();
  const std::unique_ptr<Operation> operation = named.make(rank, comm, 70001);
  operation->run(0);
  if (rank.index == static_cast<int>(rank.seed % rank.size)) std::thread([&] { operation->run(1); }).join();
  else operation->run(1);
  operation->run(2);
}

} // namespace

void plan_distributions(Plan &plan) {
  const Options &options = plan.options;
  const auto add = [&](const std::string &name, void (*body)(Rank &, bool)) {
    plan.add("collectives/" + name, [body](Rank &rank) { body(rank, false); });
    plan.add("collectives/" + name + "/host-memory", [body](Rank &rank) { body(rank, true); });
  };
  add("every-root", every_root);
  add("no-bytes", no_bytes);
  add("random", random_sizes);
  add("large", large_sizes);
  add("none-finishes-early", none_finishes_early);
  if (options.setup.gpu()) plan.add("collectives/sizes-round-the-limits", sizes_round_the_limits);
  plan.add("collectives/among-other-operations", among_other_operations);

  // On a GPU, more ranks than usual would mean starting more processes.
  const int most = !options.setup.host() ? options.ranks - 1 : options.quick ? 5 : 7;
  for (int ranks = 1; ranks <= most; ++ranks) {
    plan.add(text("collectives/on-", ranks, "-ranks"), each_operation_once).with_ranks(ranks);
  }
  const bool has_mpi_beside_nccl = options.setup.nccl() && options.setup.several_hosts() && !options.mpi.empty();
  if (!has_mpi_beside_nccl || options.thread_level != GPUWIRE_THREAD_FUNNELED) return;
  for (const NamedOperation &named : every_operation()) {
    if (!named.on_host) continue;
    plan.add("collectives/mpi-is-lost/" + named.name, [named](Rank &rank) { one_rank_cannot_call_mpi(rank, named); });
  }
}

} // namespace suite
