// The stand-ins themselves, without gpuwire: a trap that they no longer set would let other tests pass unearned.
#include <atomic>
#include <thread>

#include "link.hpp"

namespace cases {
namespace {

void first_message_waits_for_the_peer(Rank &rank) {
  const Link link(rank);
  if (!link.sends()) return;
  const DeviceBuffer buffer(small_bytes, payload);
  CHECK_EQUAL(link.begin(buffer), ncclInProgress);
  let_things_settle();
  CHECK_EQUAL(link.state(), ncclInProgress);
  CHECK_EQUAL(link.begin(buffer), ncclInvalidArgument);
}

void only_small_sends_finish_early(Rank &rank) {
  const Link link(rank);
  CHECK_EQUAL(link.transfer(large_bytes).count(payload), large_bytes);
  if (!link.sends()) return;
  link.transfer(small_bytes);
  link.post(large_bytes);
  let_things_settle();
  CHECK(!link.is_idle());
}

void sizes_that_differ_give_no_error(Rank &rank) {
  const Link link(rank);
  CHECK_EQUAL(link.transfer(link.sends() ? small_bytes : 2 * small_bytes).count(payload), small_bytes);
  link.post(link.sends() ? small_bytes : large_bytes);
  let_things_settle();
  CHECK(link.sends() || !link.is_idle());
  CHECK_EQUAL(link.state(), ncclSuccess);
}

void send_and_abort(const Link &link) {
  link.transfer(small_bytes);
  if (link.sends()) {
    CHECK_EQUAL(link.begin(ends_in_payload(large_bytes)), ncclInProgress);
    CHECK_EQUAL(link.state(), ncclSuccess);
    CHECK_EQUAL(ncclCommAbort(link.comm), ncclSuccess);
    CHECK(link.is_idle());
  }
  link.rank.barrier();
}

void an_abort_looks_like_success_to_the_peer(Rank &rank) {
  const Link link(rank);
  send_and_abort(link);
  if (link.sends()) return;
  const DeviceBuffer buffer(large_bytes, 0);
  CHECK_EQUAL(link.begin(buffer), ncclInProgress);
  CHECK_EQUAL(link.state(), ncclSuccess);
  CHECK(soon([&] { return link.is_idle(); }));
  CHECK_EQUAL(link.state(), ncclSuccess);
  CHECK(buffer.count(payload) < large_bytes / 2);
}

void an_abort_is_an_error_across_the_network(Rank &rank) {
  set("NCCL_HOSTID", std::to_string(rank.number));
  const Link link(rank);
  send_and_abort(link);
  if (link.sends()) return;
  CHECK_EQUAL(link.begin(DeviceBuffer(large_bytes, 0)), ncclInProgress);
  CHECK(soon([&] { return link.state() == ncclRemoteError; }));
}

void abort_waits_for_graphs(Rank &rank) {
  const Link link(rank);
  const DeviceBuffer buffer = link.transfer(small_bytes);
  void *graph = nullptr;
  CHECK_EQUAL(cuStreamBeginCapture_v2(link.stream, 0), CUDA_SUCCESS);
  CHECK_EQUAL(link.begin(buffer), ncclInProgress);
  CHECK_EQUAL(link.state(), ncclSuccess);
  CHECK_EQUAL(cuStreamEndCapture(link.stream, &graph), CUDA_SUCCESS);
  std::atomic<bool> returned{false};
  std::thread aborter([&] { returned = ncclCommAbort(link.comm) == ncclSuccess; });
  let_things_settle();
  CHECK(!returned);
  CHECK_EQUAL(cuGraphDestroy(graph), CUDA_SUCCESS);
  aborter.join();
  CHECK(returned);
}

void a_destroyed_communicator_is_fatal(Rank &rank) {
  const Link link(rank);
  CHECK_EQUAL(ncclCommAbort(link.comm), ncclSuccess);
  link.state();
}

void the_legacy_stream_waits_for_blocking_streams_only(Rank &) {
  CUstream streams[2];
  CHECK_EQUAL(cuStreamCreate(&streams[0], 0), CUDA_ERROR_NOT_INITIALIZED);
  CHECK_EQUAL(cuInit(0), CUDA_SUCCESS);
  CHECK_EQUAL(cuStreamCreate(&streams[0], 0), CUDA_ERROR_INVALID_CONTEXT);
  make_context_current();
  static std::atomic<bool> released[2];
  for (unsigned non_blocking : {0U, 1U}) {
    CHECK_EQUAL(cuStreamCreate(&streams[non_blocking], non_blocking), CUDA_SUCCESS);
    const auto hold = [non_blocking] {
      while (!released[non_blocking]) let_things_settle();
    };
    CHECK_EQUAL(standin::launch(streams[non_blocking], hold), CUDA_SUCCESS);
  }
  CHECK_EQUAL(standin::launch(nullptr, [] {}), CUDA_SUCCESS);
  let_things_settle();
  CHECK_EQUAL(cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
  released[0] = true;
  CHECK_EQUAL(cuStreamSynchronize(nullptr), CUDA_SUCCESS);
  CHECK_EQUAL(cuStreamQuery(streams[1]), CUDA_ERROR_NOT_READY);
}

}  // namespace

void add_model_cases() {
  add_case("model/first message waits for the peer", 2, first_message_waits_for_the_peer);
  add_case("model/only small sends finish early", 2, only_small_sends_finish_early);
  add_case("model/sizes that differ give no error", 2, sizes_that_differ_give_no_error);
  add_case("model/an abort looks like success to the peer", 2, an_abort_looks_like_success_to_the_peer);
  add_case("model/an abort is an error across the network", 2, an_abort_is_an_error_across_the_network);
  add_case("model/abort waits for graphs", 2, abort_waits_for_graphs);
  add_misuse_case("model/a destroyed communicator is fatal", "destroyed", a_destroyed_communicator_is_fatal);
  add_case("model/the legacy stream waits for blocking streams only", 1,
           the_legacy_stream_waits_for_blocking_streams_only);
}

}  // namespace cases
