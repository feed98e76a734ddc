// Operations inside the application's own CUDA graphs.
#include "../harness/every_operation.hpp"
#include "../harness/exchange.hpp"
#include "../harness/graph.hpp"
#include "../harness/process.hpp"
#include "../harness/reduction.hpp"
#include "../parts.hpp"

#include <list>
#include <optional>

namespace suite {
namespace {

constexpr size_t relay_words = 509;

// Two graphs alternate, with ordinary posts among them and few waits.
void alternating_graphs(Rank &rank) {
  Comm comm = rank.create();
  Relay relay(rank, comm, relay_words);
  const Graph plain(rank.stream, [&] { relay.step(rank.stream); });
  const Graph overlapped(rank.stream, [&] { relay.step(rank.stream, true); });
  const int replays = rank.options.count > 0 ? rank.options.count : rank.options.rounds(0, 1000, 400);
  Random random(rank.seed);
  for (int replay = 0; replay < replays; ++replay) {
    (replay % 2 == 0 ? plain : overlapped).launch(rank.stream);
    relay.advance(1);
    if (random.between(0, 15) == 0) {
      relay.step(rank.stream);
      relay.advance(1);
    }
    if (random.between(0, std::min(replays / 8, 999)) == 0) EXPECT_OK(relay.finish(rank.stream));
  }
  EXPECT_OK(relay.finish(rank.stream));
  relay.expect_guards();
  expect_mention(report_of(comm), text("replayed reduction ", replays));
  rank.measured("replays", replays, "");
}

void in_every_mode(Rank &rank) {
  Relay relay(rank, rank.comm(), relay_words);
  for (const int mode : {cuda::capture_global, cuda::capture_thread_local, cuda::capture_relaxed}) {
    for (const Stream stream : {rank.stream, cuda::per_thread_stream}) {
      const During during("mode ", mode, stream == rank.stream ? "" : ", on the per-thread stream");
      const Graph graph(stream, [&] { relay.step(stream), relay.step(stream, true); }, mode);
      for (int launch = 0; launch < 2; ++launch) graph.launch(stream);
      relay.advance(4);
      EXPECT_OK(relay.finish(stream));
    }
  }
}

void replay_and_check(Rank &rank, gpuwire_comm *comm, const std::function<void(int)> &prepare,
                      const std::function<gpuwire_status()> &post, const std::function<void(int)> &check) {
  std::optional<Graph> graph;
  for (int round = 0; round < 4; ++round) {
    prepare(round);
    if (round == 1) graph.emplace(rank.stream, [&] { EXPECT_OK(post()); });
    // The ordinary form connects NCCL, and must still work between replays.
    if (round % 2 == 0) EXPECT_OK(post());
    else graph->launch(rank.stream);
    EXPECT_OK(gpuwire_wait_stream(comm, rank.stream));
    check(round);
  }
}

// No buffer is freed meanwhile, since NCCL cannot be given new memory at the address of one that it has captured.
void every_kind(Rank &rank, size_t elements) {
  Comm comm = rank.create();
  std::list<std::unique_ptr<Operation>> operations;
  for (const NamedOperation &named : every_operation()) {
    if (named.on_host || named.name == "irregular") continue;
    const During during(named.name);
    Operation &operation = *operations.emplace_back(named.make(rank, comm, elements));
    replay_and_check(
        rank, comm, [&](int round) { operation.prepare(round); }, [&] { return operation.post(); },
        [&](int round) { operation.expect_result(round); });
  }
  std::list<Reducer> reducers;
  for (const Reduction &reduction : {Reduction{elements}, Reduction{elements, GPUWIRE_INT32, GPUWIRE_MAX, false, true},
                                     Reduction{elements, GPUWIRE_FLOAT32, GPUWIRE_MIN}}) {
    const During during(reduction.describe());
    Reducer &reducer = reducers.emplace_back(rank, comm, reduction);
    replay_and_check(
        rank, comm, [&](int round) { reducer.prepare(round); }, [&] { return reducer.post(rank.stream); },
        [&](int round) { reducer.expect_result(round); });
  }
  Exchange exchange(rank, comm);
  const auto count = static_cast<int64_t>(elements);
  for (const int peer : {rank.right, rank.index}) exchange.send(peer, 0, {3, {count, 2}, {4, 4 * count + 1}});
  for (const int peer : {rank.left, rank.index}) exchange.receive(peer, 0, {6 * elements});
  exchange.build(true);
  replay_and_check(
      rank, comm, [&](int round) { exchange.prepare(round); },
      [&] { return gpuwire_post(exchange.group(), rank.stream); }, [&](int round) { exchange.expect_done(round); });
}

void expect_unsupported(gpuwire_status status, const std::string &words) {
  expect_status(status, GPUWIRE_ERR_UNSUPPORTED);
  expect_mention(gpuwire_last_error(), words);
}

// After each refusal the capture goes on, and its graph works.
void refused_captures(Rank &rank) {
  Comm comm = rank.create();
  const Transfer uncommitted(rank, comm, KiB), small(rank, comm, KiB), large(rank, comm, MiB);
  const Buffer values(rank.device, MiB);
  for (const Transfer *transfer : {&small, &large}) transfer->group.commit_if(true);
  small.run();
  const std::string routes = text(gpuwire_route(comm, rank.left, 8), gpuwire_route(comm, rank.right, 8));
  const auto sum = [&](size_t count) {
    return gpuwire_allreduce(comm, values.data(), values.data(), count, GPUWIRE_INT32, GPUWIRE_SUM, rank.stream);
  };
  const Graph graph(rank.stream, [&] {
    EXPECT_REFUSED(gpuwire_post(uncommitted.group, rank.stream), "gpuwire_group_commit");
    EXPECT_REFUSED(gpuwire_start(uncommitted.group, rank.stream), "gpuwire_group_commit");
    EXPECT_REFUSED(gpuwire_wait_stream(comm, rank.stream), "end the capture");
    EXPECT_REFUSED(gpuwire_join(small.group, rank.stream), "same capture");
    if (contains(routes, "mpi")) expect_unsupported(gpuwire_post(small.group, rank.stream), "through MPI");
    if (rank.setup.mpi()) expect_unsupported(sum(1), "mpi transport");
    if (rank.setup.nccl()) EXPECT_REFUSED(sum(MiB / 4), "gpuwire_warm_up_all");
    if (rank.setup.nccl() && rank.setup.several_hosts() && contains(routes, "nccl")) {
      expect_unsupported(gpuwire_post(large.group, rank.stream), "NCCL_GRAPH_REGISTER=0");
    }
    values.fill(rank.seed, rank.stream);
  });
  graph.launch(rank.stream);
  EXPECT_OK(gpuwire_wait_stream(comm, rank.stream));
  values.expect(rank.seed);
  large.run();
  if (rank.setup.mpi()) return;

  const Graph started(rank.stream, [&] { EXPECT_OK(gpuwire_post(small.group, rank.stream)); });
  int32_t is_done = 0;
  EXPECT_REFUSED(gpuwire_wait(small.group), "gpuwire_wait_stream");
  EXPECT_REFUSED(gpuwire_test(small.group, &is_done), "gpuwire_wait_stream");
  EXPECT_REFUSED(gpuwire_join(small.group, rank.stream), "same capture");
  small.run(1);
  const Graph again(rank.stream, [&] { EXPECT_OK(gpuwire_post(small.group, rank.stream)); });
  EXPECT_OK(gpuwire_group_clear(small.group));
  EXPECT_OK(gpuwire_wait(small.group));
}

void outlives_its_group(Rank &rank) {
  Transfer ring(rank, rank.comm(), 3000);
  ring.group.commit_if(true);
  const Graph graph(rank.stream, [&] { EXPECT_OK(gpuwire_post(ring.group, rank.stream)); });
  EXPECT_OK(gpuwire_group_destroy(&ring.group.handle));
  for (int round = 0; round < 3; ++round) {
    // Other groups come and go, and must not get its memory or its id.
    Relay other(rank, rank.comm(), 100 + round);
    const Graph others(rank.stream, [&] { other.step(rank.stream); });
    ring.out.fill(ring.key_out(round), rank.stream);
    graph.launch(rank.stream);
    EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
    ring.expect_arrived(round);
  }
}

void outlive_a_communicator(Rank &rank, bool is_dead) {
  Comm comm = rank.create();
  Relay relay(rank, comm, relay_words);
  const Graph graph(rank.stream, [&] { relay.step(rank.stream); });
  graph.launch(rank.stream);
  relay.advance(1);
  EXPECT_OK(relay.finish(rank.stream));
  rank.barrier();
  if (is_dead) EXPECT_OK(gpuwire_abort(comm, "enough"));
  const double began = now();
  comm.destroy();
  rank.expect_within("destroyed", began, 5);
  // Not every rank replays it as often.
  for (int launch = 0; launch <= rank.index; ++launch) graph.launch(rank.stream);
  rank.device.synchronize(rank.stream);
  relay.expect_guards();
}

void outlives_its_communicator(Rank &rank, bool is_dead) {
  const ScopedVariable quiet("GPUWIRE_LOG", "off");
  outlive_a_communicator(rank, is_dead);
  // What the graph has held is freed in the background.
  sleep_for(0.2);
  eventually(2, [&] { return library_threads().size() <= 1; });
  const size_t threads = all_threads().size(), mappings = count_mappings();
  const int descriptors = count_descriptors();
  for (int round = 0; round < (rank.options.quick ? 1 : 4); ++round) outlive_a_communicator(rank, is_dead);
  const auto is_all_freed = [&] { return all_threads().size() <= threads && count_descriptors() <= descriptors; };
  EXPECT(eventually(5 + rank.options.slack, is_all_freed), all_threads().size(), " threads and ", count_descriptors(),
         " descriptors, after ", threads, " and ", descriptors);
  EXPECT(count_mappings() <= static_cast<int>(mappings) + 64, count_mappings(), " mappings, after ", mappings);
}

// The ranks queue their replays behind work of different lengths, and wait for nothing.
void destroy_finishes_replays(Rank &rank) {
  Comm comm = rank.create();
  Transfer ring(rank, comm, 3000);
  ring.group.commit_if(true);
  const Graph graph(rank.stream, [&] { EXPECT_OK(gpuwire_post(ring.group, rank.stream)); });
  rank.device.spin(rank.index == 0 ? 0.3 : 0.1, rank.stream);
  for (int round = 0; round < 3; ++round) {
    ring.out.fill(ring.key_out(round), rank.stream);
    graph.launch(rank.stream);
  }
  comm.destroy();
  EXPECT(rank.device.idle(rank.stream), "destroy has left replays in the stream");
  ring.expect_arrived(2);
}

void captures_leak_nothing(Rank &rank) {
  const int rounds = rank.options.count > 0 ? std::min(rank.options.count, 5000) : 100;
  GrowthMeter meter(rank.device, rounds);
  for (int round = 0; round < rounds; ++round) {
    Relay relay(rank, rank.comm(), relay_words);
    const Graph graph(rank.stream, [&] { relay.step(rank.stream, true); });
    graph.launch(rank.stream);
    relay.advance(1);
    EXPECT_OK(relay.finish(rank.stream));
    meter.after_round(round);
  }
  rank.measured("host growth", meter.host_bytes_per_round(), "B/round");
  EXPECT(meter.host_bytes_per_round() < KiB, "host memory grows by ", meter.host_bytes_per_round(), " a round");
  EXPECT(meter.device_bytes_per_round() < KiB, "GPU memory grows by ", meter.device_bytes_per_round(), " a round");
}

} // namespace

void plan_graphs(Plan &plan) {
  const Options &options = plan.options;
  if (options.setup.host()) return;
  plan.add("graphs/refusals", refused_captures);
  if (refuses_graphs(options.setup)) return;
  plan.add("graphs/many-replays", alternating_graphs).lasting(60 + options.count * 0.02);
  plan.add("graphs/every-mode", in_every_mode);
  const std::pair<const char *, size_t> sizes[] = {{"one", 1}, {"small", 301}, {"large", 170'001}};
  for (const auto &[name, size] : sizes) {
    Case &added = plan.add(text("graphs/every-kind/", name), [elements = size](Rank &rank) { every_kind(rank, elements); });
    if (options.setup.several_hosts()) added.in_own_processes({"NCCL_GRAPH_REGISTER=0"});
  }
  plan.add("graphs/outlives/group", outlives_its_group);
  plan.add("graphs/outlives/healthy-communicator", [](Rank &rank) { outlives_its_communicator(rank, false); });
  plan.add("graphs/outlives/dead-communicator", [](Rank &rank) { outlives_its_communicator(rank, true); });
  plan.add("graphs/destroy-finishes-replays", destroy_finishes_replays);
  plan.add("graphs/no-leak", captures_leak_nothing).lasting(90);
}

} // namespace suite
