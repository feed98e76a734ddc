// Allocation and graph instantiation that block in the driver, as they do behind another thread's cudaFree.
#include <atomic>
#include <thread>

#include "variant.hpp"

namespace cases {
namespace {

constexpr int ranks = 2;
constexpr double timeout_s = 0.4;
// The promise is the timeout plus 1 s. The rest is for a busy machine.
constexpr double limit_s = timeout_s + 1 + 0.5;

const char allocation[] = "cuMemAlloc_v2-blocks,cuMemHostAlloc-blocks";
const char instantiation[] = "cuGraphInstantiateWithFlags-blocks";

// Enough that their tables outgrow whatever create has set aside.
constexpr size_t many_messages = 8192;

// Small messages, apart from each other, to and from one peer.
struct Exchange {
  static constexpr size_t message_bytes = 8;
  static constexpr size_t stride = 2 * message_bytes;

  Exchange(gpuwire_comm *comm, int peer, size_t count)
      : messages(count), out(count * stride, payload), in(count * stride, 0) {
    CHECK_EQUAL(gpuwire_group_create(comm, &group), GPUWIRE_OK);
    for (size_t i = 0; i < messages; ++i) {
      const auto in_array = [&](const DeviceBuffer &array) { return static_cast<char *>(array.data()) + i * stride; };
      CHECK_EQUAL(gpuwire_group_send(group, in_array(out), message_bytes, peer, 0), GPUWIRE_OK);
      CHECK_EQUAL(gpuwire_group_recv(group, in_array(in), message_bytes, peer, 0), GPUWIRE_OK);
    }
  }

  void wait_and_verify() const {
    CHECK_EQUAL(gpuwire_wait(group), GPUWIRE_OK);
    CHECK_EQUAL(in.count(payload), messages * message_bytes);
  }

  size_t messages;
  DeviceBuffer out;
  DeviceBuffer in;
  gpuwire_group *group = nullptr;
};

// The call may do without the driver, say BUSY, or fail the communicator. After BUSY it must work when called again.
// Returns whether the communicator lives.
bool check_bounded(Rank &rank, gpuwire_comm *comm, const char *faults, const std::function<gpuwire_status()> &call) {
  CHECK_EQUAL(gpuwire_set_timeout(comm, timeout_s), GPUWIRE_OK);
  rank.barrier();
  script(faults);
  std::atomic<bool> returned{false};
  std::thread releaser([&] {
    suite::eventually(limit_s + 0.1, [&] { return returned.load(); });
    script("");
  });
  const Stopwatch watch;
  const gpuwire_status status = call();
  CHECK(watch.seconds() < limit_s);
  returned = true;
  releaser.join();
  gpuwire_set_timeout(comm, long_timeout_s);

  uint64_t failures = gpuwire_check(comm) != GPUWIRE_OK;
  CHECK(status == GPUWIRE_OK || status == GPUWIRE_ERR_BUSY || failures > 0);
  CHECK(rank.sum(&failures, 1, long_timeout_s));
  if (failures == 0 && status == GPUWIRE_ERR_BUSY) CHECK_EQUAL(call(), GPUWIRE_OK);
  return failures == 0;
}

enum class Peer { other, self };

// Blocks the commit if the variant has one, and else the last of the posts.
void add(const std::string &name, const std::vector<Variant> &variants, const char *faults, Peer peer, size_t messages,
         int earlier_posts = 0) {
  add_variants("blocking/" + name, ranks, variants, [=](Rank &rank, const Variant &variant) {
    gpuwire_comm *comm = variant.create(rank);
    CHECK_EQUAL(gpuwire_warm_up_all(comm), GPUWIRE_OK);
    Exchange exchange(comm, peer == Peer::self ? rank.number : 1 - rank.number, messages);
    const auto post = [&] { return gpuwire_post(exchange.group, nullptr); };
    for (int i = 0; i < earlier_posts; ++i) {
      CHECK_EQUAL(post(), GPUWIRE_OK);
      exchange.wait_and_verify();
    }
    const auto call = [&] { return variant.committed ? gpuwire_group_commit(exchange.group) : post(); };
    if (check_bounded(rank, comm, faults, call)) {
      if (variant.committed) CHECK_EQUAL(post(), GPUWIRE_OK);
      exchange.wait_and_verify();
    }
    CHECK_EQUAL(gpuwire_group_destroy(&exchange.group), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_destroy(&comm), GPUWIRE_OK);
  });
}

}  // namespace

void add_blocking_cases() {
  add("allocation", {on_ipc, on_ipc.commit(), on_nccl, on_nccl.commit()}, allocation, Peer::other, many_messages);
  // IPC makes graphs only of launches with no stream wait between them.
  const Variant under_mps = on_ipc.with("under MPS", "STANDIN_MPS", "1");
  add("instantiation", {under_mps.commit(), on_nccl.commit()}, instantiation, Peer::other, 2);
  add("instantiation within a rank", {on_nccl.commit()}, instantiation, Peer::self, 2);
  // A group that is posted often becomes a graph unasked.
  add("instantiation at the 17th post", {under_mps}, instantiation, Peer::other, 2, 16);
}

}  // namespace cases
