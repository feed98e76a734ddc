// What the stand-in NCCL does only on a cluster or in an old release, without gpuwire.
#include <set>

#include "graph.hpp"

namespace cases {
namespace {

// It fits a FIFO, so that the sender finishes whatever the receiver does.
constexpr size_t bytes = 256 << 10;

void use_gpudirect(const Rank &rank) {
  set("NCCL_HOSTID", std::to_string(rank.number));
  set("STANDIN_GPUDIRECT", "1");
}

enum class Launch { captured, plain };

// One end frees the buffer of a graph, and gets its address back. Returns whether the next transfer is whole.
bool survives_reallocation(Rank &rank, int who_frees, Launch launch, int groups_between = 0) {
  const Link link(rank);
  DeviceBuffer buffer(bytes, link.sends() ? payload : 0);
  Graph(link, buffer).run();
  CHECK_EQUAL(buffer.count(payload), bytes);
  for (int i = 0; i < groups_between; ++i) link.transfer(small_bytes);
  if (rank.number == who_frees) buffer.reallocate();
  buffer.fill(link.sends() ? payload + 1 : 0);
  if (launch == Launch::captured) {
    Graph(link, buffer).run();
  } else {
    link.submit([&] { return link.begin(buffer); });
    CHECK(soon([&] { return link.is_idle(); }));
  }
  CHECK_EQUAL(link.state(), ncclSuccess);
  return rank.is_same_everywhere(std::to_string(buffer.count(payload + 1)));
}

void a_capture_uses_freed_pages(Rank &rank) {
  use_gpudirect(rank);
  CHECK(!survives_reallocation(rank, 0, Launch::captured));
  CHECK(!survives_reallocation(rank, 1, Launch::captured));
  CHECK(survives_reallocation(rank, 0, Launch::plain));
  set("NCCL_GRAPH_REGISTER", "0");
  CHECK(survives_reallocation(rank, 0, Launch::captured));
}

void registrations_are_dropped_late(Rank &rank) {
  use_gpudirect(rank);
  CHECK(!survives_reallocation(rank, 0, Launch::captured, 9));
  CHECK(survives_reallocation(rank, 0, Launch::captured, 10));
  set("STANDIN_NCCL_VERSION", "22606");
  CHECK(!survives_reallocation(rank, 0, Launch::captured));
  CHECK(survives_reallocation(rank, 0, Launch::captured, 1));
}

void one_host_can_register(Rank &rank) {
  set("STANDIN_GPUDIRECT", "1");
  CHECK(survives_reallocation(rank, 0, Launch::captured));
  set("STANDIN_NETWORK_ON_HOST", "1");
  CHECK(!survives_reallocation(rank, 0, Launch::captured));
  set("STANDIN_NETWORK_ON_HOST", "0");
  set("NCCL_LEGACY_CUDA_REGISTER", "1");
  CHECK(!survives_reallocation(rank, 0, Launch::captured));
}

void only_the_receiver_registers(Rank &rank) {
  use_gpudirect(rank);
  const Link link(rank);
  if (link.sends()) script("registration-fails");
  const DeviceBuffer buffer(bytes, link.sends() ? payload : 0);
  Graph(link, buffer).run();
  CHECK_EQUAL(link.state(), ncclSuccess);
  CHECK(link.sends() || (buffer.count(payload) > 0 && buffer.count(payload) < bytes));
}

void only_the_sender_registers(Rank &rank) {
  use_gpudirect(rank);
  const Link link(rank);
  if (!link.sends()) script("registration-fails");
  const DeviceBuffer one_step(small_bytes, link.sends() ? payload : 0);
  Graph(link, one_step).run();
  CHECK_EQUAL(one_step.count(payload), small_bytes);
  Graph(link, DeviceBuffer(bytes, 0)).launch();
  let_things_settle();
  CHECK(link.sends() || !link.is_idle());
}

void a_plain_launch_follows_a_graph(Rank &rank) {
  const ConfigurationFile file("NCCL_GRAPH_MIXING_SUPPORT=0\n");
  const Link link(rank);
  const DeviceBuffer buffer(small_bytes, 0);
  const auto sum = [&] { return link.begin_sum(buffer, nccl_float64); };
  const Graph graph(link, sum);
  CHECK_EQUAL(standin::launch(link.stream, [] { suite::sleep_for(grace_s); }), CUDA_SUCCESS);
  graph.launch();
  link.submit(sum);
}

void a_plain_launch_may_follow_a_finished_graph(Rank &rank) {
  set("NCCL_GRAPH_MIXING_SUPPORT", "0");
  const Link link(rank);
  Graph(link, DeviceBuffer(small_bytes, 0)).run();
  CHECK_EQUAL(link.transfer(small_bytes).count(payload), small_bytes);
}

// Each rank exchanges with both neighbours, in one group.
void post_to_neighbours(const Link &link, int messages) {
  link.submit([&] {
    CHECK_EQUAL(ncclGroupStart(), ncclSuccess);
    for (int i = 0; i < 2 * messages; ++i) {
      const int peer = (link.rank.number + 1 + i % 2) % link.rank.size;
      ncclSend(DeviceBuffer(small_bytes, 0).data(), small_bytes, 0, peer, link.comm, link.stream);
      ncclRecv(DeviceBuffer(small_bytes, 0).data(), small_bytes, 0, peer, link.comm, link.stream);
    }
    return ncclGroupEnd();
  });
}

void several_messages_hang_old_releases(Rank &rank) {
  set("STANDIN_NCCL_VERSION", "22907");
  const Link fixed(rank);
  post_to_neighbours(fixed, 2);
  CHECK(soon([&] { return fixed.is_idle(); }));
  set("STANDIN_NCCL_VERSION", "22903");
  const Link old(rank);
  post_to_neighbours(old, 1);
  CHECK(soon([&] { return old.is_idle(); }));
  post_to_neighbours(old, 2);
  let_things_settle();
  CHECK(!old.is_idle());
  CHECK_EQUAL(old.state(), ncclSuccess);
  CHECK_EQUAL(ncclCommAbort(old.comm), ncclSuccess);
  CHECK(old.is_idle());
}

// The bits of a few sums of the same values, which rounding makes depend on the order.
size_t distinct_sums(Rank &rank, int type) {
  const Link link(rank);
  const double terms[] = {1e16, 1, -1e16};
  DeviceBuffer buffer(sizeof(double), 0);
  std::set<uint64_t> sums;
  for (int call = 0; call < rank.size; ++call) {
    buffer.write(&terms[rank.number]);
    link.submit([&] { return link.begin_sum(buffer, type); });
    CHECK(soon([&] { return link.is_idle(); }));
    uint64_t bits = 0;
    buffer.read(&bits);
    CHECK(rank.is_same_everywhere(std::to_string(bits)));
    sums.insert(bits);
  }
  return sums.size();
}

void nvls_sums_differ_from_call_to_call(Rank &rank) {
  CHECK_EQUAL(distinct_sums(rank, nccl_float64), 1);
  set("STANDIN_NVLS", "1");
  CHECK_EQUAL(distinct_sums(rank, nccl_float64), 2);
  CHECK_EQUAL(distinct_sums(rank, nccl_uint64), 1);
}

}  // namespace

void add_cluster_model_cases() {
  add_case("model/a capture uses freed pages", 2, a_capture_uses_freed_pages);
  add_case("model/registrations are dropped late", 2, registrations_are_dropped_late);
  add_case("model/one host can register", 2, one_host_can_register);
  add_case("model/a receiver that alone registers gets a part", 2, only_the_receiver_registers);
  add_case("model/a sender that alone registers hangs its peer", 2, only_the_sender_registers);
  add_misuse_case("model/without mixing, a plain launch behind a graph is fatal", "NCCL_GRAPH_MIXING_SUPPORT",
                  a_plain_launch_follows_a_graph);
  add_case("model/without mixing, a plain launch may follow a finished graph", 2,
           a_plain_launch_may_follow_a_finished_graph);
  add_case("model/several messages to a peer hang old releases", 3, several_messages_hang_old_releases);
  add_case("model/NVLS sums differ from call to call", 3, nvls_sums_differ_from_call_to_call);
}

}  // namespace cases
