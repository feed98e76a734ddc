// The side effects of the stand-in NCCL's abort, without gpuwire.
#include <atomic>
#include <utility>

#include "graph.hpp"

namespace cases {
namespace {

void an_abort_with_no_context_opens_gpu_0(Rank &rank) {
  set("STANDIN_DEVICES", "2");
  const Link first(rank, 1), second(rank, 1);
  CHECK_EQUAL(ncclCommAbort(first.comm), ncclSuccess);
  CHECK(!has_context_on(0));
  std::thread([&] { CHECK_EQUAL(ncclCommAbort(second.comm), ncclSuccess); }).join();
  CHECK(has_context_on(0));
}

// Rank 0 has a send in flight when its first receive fails to connect. Returns what rank 1 gets of that send.
size_t delivered_despite_a_failed_connect(Rank &rank, const char *release) {
  set("STANDIN_NCCL_VERSION", release);
  const Link link(rank);
  link.transfer(small_bytes);
  if (link.sends()) {
    const DeviceBuffer sent = ends_in_payload(large_bytes);
    link.submit([&] { return link.begin(sent); });
    script("connect-fails");
    CHECK_EQUAL(ncclRecv(sent.data(), 1, 0, 1, link.comm, link.stream), ncclInProgress);
    CHECK(soon([&] { return link.state() == ncclSystemError; }));
    script("");
  }
  rank.barrier();
  uint64_t delivered = link.sends() ? 0 : link.transfer(large_bytes).count(payload);
  CHECK(rank.sum(&delivered, 1, long_timeout_s));
  return delivered;
}

void a_failed_connect_aborts_old_releases(Rank &rank) {
  CHECK_EQUAL(delivered_despite_a_failed_connect(rank, "22803"), large_bytes / 2);
  CHECK(delivered_despite_a_failed_connect(rank, "22707") < large_bytes / 2);
}

// A thread that stays inside a call on the link until it is released.
class SlowCall {
 public:
  explicit SlowCall(const Link &link) : buffer_(small_bytes, 0) {
    script("group-is-slow");
    caller_ = std::thread([&link, this] { link.begin_sum(buffer_, nccl_uint64); });
    let_things_settle();
  }

  ~SlowCall() {
    script("");
    caller_.join();
  }

 private:
  DeviceBuffer buffer_;
  std::thread caller_;
};

void abort_under_a_slow_call(Rank &rank) {
  const Link link(rank);
  const SlowCall call(link);
  ncclCommAbort(link.comm);
}

void a_graph_holds_an_abort_back(Rank &rank) {
  const Link link(rank);
  std::thread aborter;
  std::atomic<bool> returned{false};
  {
    const DeviceBuffer buffer(small_bytes, 0);
    const Graph graph(link, [&] { return link.begin_sum(buffer, nccl_uint64); });
    const SlowCall call(link);
    aborter = std::thread([&] { returned = ncclCommAbort(link.comm) == ncclSuccess; });
    let_things_settle();
    CHECK(!returned);
  }
  aborter.join();
  CHECK(returned);
}

// Returns whether the abort of a parent frees a stream that its child holds.
bool a_parent_frees_the_stream(Rank &rank) {
  Link link(rank);
  link.transfer(small_bytes);
  standin::Comm *child = nullptr;
  link.submit([&] { return ncclCommSplit(link.comm, 0, 0, &child, nullptr); });
  standin::Comm *parent = std::exchange(link.comm, child);
  if (link.sends()) link.post(large_bytes);
  std::thread aborter;
  bool is_free = false;
  {
    const SlowCall call(link);
    aborter = std::thread([&] { CHECK_EQUAL(ncclCommAbort(parent), ncclSuccess); });
    is_free = suite::eventually(0.3, [&] { return link.is_idle(); });
  }
  CHECK_EQUAL(ncclCommAbort(link.comm), ncclSuccess);
  aborter.join();
  return is_free;
}

void a_child_can_share_the_abort_flag(Rank &rank) {
  CHECK_EQUAL(a_parent_frees_the_stream(rank), rank.number != 0);
  set("NCCL_COMM_SPLIT_SHARE_RESOURCES", "1");
  CHECK(a_parent_frees_the_stream(rank));
}

}  // namespace

void add_abort_model_cases() {
  add_case("model/an abort with no context opens GPU 0", 1, an_abort_with_no_context_opens_gpu_0);
  add_case("model/a failed connect aborts old releases", 2, a_failed_connect_aborts_old_releases);
  add_misuse_case("model/an abort under a slow call is fatal", "under a call", abort_under_a_slow_call);
  add_case("model/a graph holds an abort back", 1, a_graph_holds_an_abort_back);
  add_case("model/a child can share the abort flag", 2, a_child_can_share_the_abort_flag);
}

}  // namespace cases
