// Healthy jobs on what NCCL does only on a cluster or in an old release. Each must deliver the right bytes.
#include <optional>

#include "variant.hpp"

namespace cases {
namespace {

constexpr int ranks = 3;
// A hang ends as a timeout, and not at the case's limit.
constexpr double timeout_s = grace_s;
// From this size a message travels straight from the caller's memory.
constexpr size_t large_bytes = 1 << 20;

// Messages of one size, to and from the ranks at the given distances round a ring.
class Exchange {
 public:
  Exchange(const Rank &rank, gpuwire_comm *comm, size_t bytes, const std::vector<int> &distances)
      : rank_(rank), distances_(distances) {
    CHECK_EQUAL(gpuwire_group_create(comm, &group_), GPUWIRE_OK);
    for (size_t i = 0; i < distances.size(); ++i) {
      out.emplace_back(bytes, 0);
      in.emplace_back(bytes, 0);
    }
  }

  void build(bool commit) {
    for (size_t i = 0; i < distances_.size(); ++i) {
      const int to = (rank_.number + distances_[i]) % ranks;
      CHECK_EQUAL(gpuwire_group_send(group_, out[i].data(), out[i].size(), to, 0), GPUWIRE_OK);
      CHECK_EQUAL(gpuwire_group_recv(group_, in[i].data(), in[i].size(), sender_of(i), 0), GPUWIRE_OK);
    }
    if (commit) CHECK_EQUAL(gpuwire_group_commit(group_), GPUWIRE_OK);
  }

  void clear() { CHECK_EQUAL(gpuwire_group_clear(group_), GPUWIRE_OK); }

  void refill() {
    ++round_;
    for (size_t i = 0; i < out.size(); ++i) out[i].fill(value_of(rank_.number, i));
  }

  void post() { CHECK_EQUAL(gpuwire_post(group_, nullptr), GPUWIRE_OK); }

  void wait_and_verify() {
    CHECK_EQUAL(gpuwire_wait(group_), GPUWIRE_OK);
    for (size_t i = 0; i < in.size(); ++i) CHECK_EQUAL(in[i].count(value_of(sender_of(i), i)), in[i].size());
  }

  void run() {
    refill();
    post();
    wait_and_verify();
  }

  std::vector<DeviceBuffer> out;
  std::vector<DeviceBuffer> in;

 private:
  int sender_of(size_t message) const { return (rank_.number + ranks - distances_[message]) % ranks; }

  unsigned char value_of(int sender, size_t message) const {
    return static_cast<unsigned char>(32 * round_ + 8 * sender + static_cast<int>(message));
  }

  const Rank &rank_;
  std::vector<int> distances_;
  gpuwire_group *group_ = nullptr;
  int round_ = 0;
};

// Only one rank's addresses come back, so the others cannot know that it has to do anything differently.
void recommit_after_a_free(Rank &rank, const Variant &variant) {
  Exchange exchange(rank, variant.create(rank, timeout_s), large_bytes, {1});
  exchange.build(true);
  exchange.run();
  for (DeviceBuffer *buffer : {&exchange.out[0], &exchange.in[0]}) {
    exchange.clear();
    if (rank.number == 1) buffer->reallocate();
    exchange.build(true);
    exchange.run();
  }
}

// The library's next allocation, for packing small messages, gets the address that the caller has freed.
void pack_where_the_caller_has_freed(Rank &rank, const Variant &variant) {
  gpuwire_comm *comm = variant.create(rank, timeout_s);
  Exchange direct(rank, comm, 8 * large_bytes, {1}), packed(rank, comm, 32 << 10, {1, 1});
  direct.build(true);
  direct.run();
  direct.clear();
  direct.out[0].free();
  direct.in[0].free();
  packed.build(true);
  packed.run();
}

void registration_fails_on_one_rank(Rank &rank, const Variant &variant) {
  Exchange exchange(rank, variant.create(rank, timeout_s), large_bytes, {1});
  if (rank.number == 1) script("registration-fails");
  exchange.build(true);
  exchange.run();
  exchange.run();
}

void several_large_messages_to_each_peer(Rank &rank, const Variant &variant) {
  Exchange exchange(rank, variant.create(rank, timeout_s), large_bytes, {1, 1, 1, 2, 2});
  exchange.build(variant.committed);
  exchange.run();
}

void post_behind_a_committed_group(Rank &rank, const Variant &variant) {
  gpuwire_comm *comm = variant.create(rank, timeout_s);
  Exchange committed(rank, comm, 1024, {1}), plain(rank, comm, 1024, {1});
  committed.build(true);
  plain.build(false);
  committed.refill();
  plain.refill();
  // Keeps the first post outstanding while the second is made.
  CHECK_EQUAL(standin::launch(nullptr, [] { suite::sleep_for(0.3); }), CUDA_SUCCESS);
  committed.post();
  plain.post();
  committed.wait_and_verify();
  plain.wait_and_verify();
}

// Only the first rank's post has been made when the barrier lets the others make theirs.
void commit_connects(Rank &rank, const Variant &variant) {
  Exchange exchange(rank, variant.create(rank, timeout_s), 1024, {1});
  exchange.build(true);
  exchange.refill();
  if (rank.number == 0) exchange.post();
  rank.barrier();
  if (rank.number != 0) exchange.post();
  exchange.wait_and_verify();
}

void mixing_is_off_in_one_file(Rank &rank, const Variant &variant) {
  std::optional<ConfigurationFile> file;
  if (rank.number == 1) file.emplace("# This host's own\nNCCL_GRAPH_MIXING_SUPPORT=0\n");
  post_behind_a_committed_group(rank, variant);
}

// Rounding makes the sum of these depend on the order.
template <class Real>
void check_sums_repeat(Rank &rank, gpuwire_comm *comm, int32_t type) {
  const Real terms[ranks] = {Real(1e16), 1, Real(-1e16)};
  DeviceBuffer buffer(sizeof(Real), 0);
  Real on_device[ranks], on_host[ranks];
  for (Real &sum : on_device) {
    buffer.write(&terms[rank.number]);
    CHECK_EQUAL(gpuwire_allreduce(comm, buffer.data(), buffer.data(), 1, type, GPUWIRE_SUM, nullptr), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_wait_stream(comm, nullptr), GPUWIRE_OK);
    buffer.read(&sum);
  }
  for (Real &sum : on_host) {
    CHECK_EQUAL(gpuwire_allreduce_host(comm, &terms[rank.number], &sum, 1, type, GPUWIRE_SUM), GPUWIRE_OK);
  }
  for (const Real *sums : {on_device, on_host}) {
    CHECK(sums[0] == 0 || sums[0] == 1);
    CHECK_EQUAL(std::count(sums, sums + ranks, sums[0]), ranks);
    CHECK(rank.is_same_everywhere(std::to_string(sums[0])));
  }
}

void small_sums_repeat(Rank &rank, const Variant &variant) {
  set("STANDIN_NVLS", "1");
  gpuwire_comm *comm = variant.create(rank, timeout_s);
  check_sums_repeat<double>(rank, comm, GPUWIRE_FLOAT64);
  check_sums_repeat<float>(rank, comm, GPUWIRE_FLOAT32);
}

void add(const std::string &name, const std::vector<Variant> &variants, void (*body)(Rank &, const Variant &)) {
  add_variants("cluster/" + name, ranks, variants, body);
}

}  // namespace

void add_cluster_cases() {
  const auto with_gpudirect = [](const Variant &base) { return base.with("with GPUDirect", "STANDIN_GPUDIRECT", "1"); };
  const Variant far = with_gpudirect(between_hosts);
  const Variant near = with_gpudirect(on_nccl.with("over the network on one host", "STANDIN_NETWORK_ON_HOST", "1"));
  const Variant legacy = on_nccl.with("registering for P2P", "NCCL_LEGACY_CUDA_REGISTER", "1");
  add("recommit after a free", {far, near, legacy}, recommit_after_a_free);
  add("pack where the caller has freed", {near, legacy}, pack_where_the_caller_has_freed);
  add("a commit connects", {on_nccl, far}, commit_connects);
  add("registration fails on one rank", {far}, registration_fails_on_one_rank);

  add("several large messages to each peer",
      {on_nccl.release("2.22", "22203"), on_nccl.release("2.29.3", "22903").commit(),
       between_hosts.release("2.28", "22809")},
      several_large_messages_to_each_peer);

  add("post behind a committed group", {on_nccl.with("without mixing", "NCCL_GRAPH_MIXING_SUPPORT", "0")},
      post_behind_a_committed_group);
  add("mixing is off in one rank's file", {on_nccl, between_hosts}, mixing_is_off_in_one_file);
  add("small sums repeat on NVLS", {on_nccl, between_hosts}, small_sums_repeat);
}

}  // namespace cases
