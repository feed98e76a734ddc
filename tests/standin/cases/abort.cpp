// What NCCL's abort does besides freeing the stream, and exit while it is at work.
#include "job.hpp"

namespace cases {
namespace {

constexpr double timeout_s = 0.4;

void gpu_0_stays_closed(Rank &rank, const Variant &variant) {
  set("STANDIN_DEVICES", "2");
  variant.prepare(rank, 1);
  gpuwire_comm *comm = nullptr;
  CHECK_EQUAL(rank.create(config_for(variant.transport, long_timeout_s), &comm), GPUWIRE_OK);
  CHECK(!has_context_on(0));
  rank.barrier();
  CHECK_EQUAL(gpuwire_abort(comm, "out of patience"), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_destroy(&comm), GPUWIRE_OK);
  CHECK(!has_context_on(0));
}

gpuwire_group *one_message(gpuwire_comm *comm, const DeviceBuffer &buffer, int from, int to) {
  const int rank = gpuwire_rank(comm);
  gpuwire_group *group = nullptr;
  CHECK_EQUAL(gpuwire_group_create(comm, &group), GPUWIRE_OK);
  if (rank == from) CHECK_EQUAL(gpuwire_group_send(group, buffer.data(), buffer.size(), to, 0), GPUWIRE_OK);
  if (rank == to) CHECK_EQUAL(gpuwire_group_recv(group, buffer.data(), buffer.size(), from, 0), GPUWIRE_OK);
  return group;
}

// The guilty rank has a send in flight when its first message to another rank fails to connect.
void a_connect_fails_behind_a_send(Job &job) {
  constexpr int receiver = guilty + 1, stranger = guilty - 1;
  constexpr size_t bytes = 4 * Ring::bytes;
  const DeviceBuffer large = job.is_guilty() ? ends_in_payload(bytes) : DeviceBuffer(bytes, 0), other(Ring::bytes, 0);
  gpuwire_group *connected = one_message(job.comm, large, guilty, receiver);
  gpuwire_group *unconnected = one_message(job.comm, other, guilty, stranger);
  if (job.is_guilty()) CHECK_EQUAL(gpuwire_post(connected, nullptr), GPUWIRE_OK);
  job.rank.barrier();
  if (job.rank.number == receiver) {
    suite::sleep_for(0.2);
    const bool is_delivered = gpuwire_post(connected, nullptr) == GPUWIRE_OK && gpuwire_wait(connected) == GPUWIRE_OK;
    if (is_delivered) CHECK_EQUAL(large.count(payload), bytes / 2);
  } else {
    if (job.is_guilty()) script("connect-fails");
    CHECK(gpuwire_post(unconnected, nullptr) != GPUWIRE_OK || gpuwire_wait(unconnected) != GPUWIRE_OK);
  }
  job.check_failure(GPUWIRE_ERR_NCCL, {"scripted failure to connect"});
}

// An earlier exchange holds the stream, which must come free while the call is still inside NCCL.
void abort_under_a_slow_call(Job &job) {
  if (job.is_guilty()) {
    CHECK_EQUAL(gpuwire_post(job.ring.group, nullptr), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_set_timeout(job.comm, timeout_s), GPUWIRE_OK);
    script("group-is-slow");
    CHECK(job.ring.exchange() != GPUWIRE_OK);
    check_stream_is_freed();
    // Time for an abort to get from freeing the stream to freeing the communicator.
    suite::sleep_for(0.2);
    script("");
    gpuwire_set_timeout(job.comm, long_timeout_s);
  }
  job.rank.barrier();
  job.destroy(GPUWIRE_OK);
  job.before.check_restored();
}

// Destroy returns before the abort does, and the library still has its own GPU memory to free after that.
void exit_during_a_slow_abort(Job &job) {
  script("abort-is-slow,exit-is-slow");
  job.abort_a_stuck_exchange();
  check_stream_is_freed();
  gpuwire_set_timeout(job.comm, 0.1);
  job.destroy(GPUWIRE_OK);
  std::exit(0);
}

// From 2.32 a finalize waits for the host's other ranks, which may have aborted instead.
void exit_during_a_finalize(Job &job) {
  script("finalize-stalls,exit-is-slow");
  job.destroy(GPUWIRE_OK, 2 * grace_s);
  std::exit(0);
}

// The others have left their idle communicators alone, and are inside the driver's exit handler when they hear.
void a_peer_aborts_during_exit(Job &job) {
  if (job.is_guilty()) {
    suite::sleep_for(0.05);
    CHECK_EQUAL(gpuwire_abort(job.comm, "out of patience"), GPUWIRE_OK);
    job.destroy(GPUWIRE_OK);
  } else {
    script("exit-is-slow");
  }
  std::exit(0);
}

}  // namespace

void add_abort_cases() {
  add_variants("abort/GPU 0 stays closed", 2, {between_hosts}, gpu_0_stays_closed);
  add_job("abort/a connect fails behind a send", {on_nccl.release("2.27", "22707"), on_nccl},
          a_connect_fails_behind_a_send);
  add_job("abort/under a slow call",
          {on_nccl, on_nccl.release("2.22", "22203"), on_nccl.with("blocking", "NCCL_COMM_BLOCKING", "1"),
           on_nccl.with("with no shared flag", "NCCL_COMM_SPLIT_SHARE_RESOURCES", "0")},
          abort_under_a_slow_call);
  add_job("abort/exit during a slow abort", {on_nccl.commit()}, exit_during_a_slow_abort);
  add_job("abort/a peer aborts during exit", {on_nccl.commit()}, a_peer_aborts_during_exit);
  add_job("abort/exit during a finalize", {on_nccl, on_nccl.with("blocking", "NCCL_COMM_BLOCKING", "1")},
          exit_during_a_finalize);
}

}  // namespace cases
