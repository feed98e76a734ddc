// Failures of CUDA and NCCL themselves, in a communicator that was working.
#include <atomic>

#include "job.hpp"

namespace cases {
namespace {

// The guilty rank's neighbour downstream can never have its bytes. Others may finish before they hear.
void check_exchange_fails(const Job &job, const std::function<gpuwire_status()> &exchange) {
  const Stopwatch watch;
  const gpuwire_status status = exchange();
  CHECK(watch.seconds() < grace_s);
  if (job.is_guilty() || job.rank.number == guilty + 1) CHECK(status != GPUWIRE_OK);
}

void nothing_fails(Job &job) {
  job.destroy(GPUWIRE_OK);
  job.before.check_restored();
}

void nccl_error(Job &job) {
  if (job.rank.number != 0) CHECK_EQUAL(gpuwire_post(job.ring.group, nullptr), GPUWIRE_OK);
  job.rank.barrier();
  if (job.is_guilty()) script("async-error");
  job.check_failure(GPUWIRE_ERR_NCCL, {"scripted asynchronous error"});
  check_stream_is_freed();
  nothing_fails(job);
}

// The fault comes after the post has returned, so the library has to look for it.
void sticky_cuda_error(Job &job) {
  static std::atomic<bool> posted{false};
  if (job.is_guilty()) script("illegal-address");
  CHECK_EQUAL(standin::launch(nullptr, [] { suite::eventually(long_timeout_s, [] { return posted.load(); }); }),
              CUDA_SUCCESS);
  CHECK_EQUAL(gpuwire_post(job.ring.group, nullptr), GPUWIRE_OK);
  job.rank.barrier();
  posted = true;
  check_exchange_fails(job, [&] { return gpuwire_wait(job.ring.group); });
  job.check_failure(GPUWIRE_ERR_CUDA, {"CUDA_ERROR_ILLEGAL_ADDRESS", "own earlier kernels"});
  if (!job.is_guilty()) check_stream_is_freed();
  job.destroy(GPUWIRE_OK);
}

void launch_fails(Job &job) {
  if (job.is_guilty()) script("cuLaunchKernel,cuGraphLaunch,cuEventRecord");
  check_exchange_fails(job, [&] { return job.ring.exchange(); });
  job.check_failure(GPUWIRE_ERR_CUDA, {"CUDA_ERROR_UNKNOWN"});
  check_stream_is_freed();
  nothing_fails(job);
}

void no_thread_can_start(Job &job) {
  forbid_new_threads();
  job.abort_a_stuck_exchange();
  check_stream_is_freed();
  nothing_fails(job);
}

void abort_never_returns(Job &job) {
  if (job.is_guilty()) script("abort-blocks");
  job.abort_a_stuck_exchange();
  check_stream_is_freed();
  job.shorten_timeout();
  job.destroy(GPUWIRE_OK, short_timeout_s + grace_s);
  job.before.check_restored(job.is_guilty());
}

void abort_never_frees_the_stream(Job &job) {
  if (job.is_guilty()) script("abort-does-nothing");
  job.abort_a_stuck_exchange();
  job.shorten_timeout();
  if (job.is_guilty()) CHECK_EQUAL(gpuwire_drain(job.comm, 0.1), GPUWIRE_ERR_BUSY);
  job.destroy(job.is_guilty() ? GPUWIRE_ERR_TIMEOUT : GPUWIRE_OK, short_timeout_s + grace_s);
}

// As when NCCL's work queue is full. The post must give up, and abort must come from another thread.
void group_end_never_returns(Job &job) {
  job.shorten_timeout();
  if (job.is_guilty()) script("group-blocks");
  const Stopwatch watch;
  const gpuwire_status status = job.ring.exchange();
  CHECK(watch.seconds() < short_timeout_s + grace_s);
  CHECK_EQUAL(status, GPUWIRE_ERR_TIMEOUT);
  // NCCL could be blocked on a peer's account, so naming nobody is right too.
  CHECK(gpuwire_culprit(job.comm) == guilty || gpuwire_culprit(job.comm) == -1);
  check_stream_is_freed();
  // The stuck call could still launch its kernel, so the buffers are not the caller's again.
  job.destroy(job.is_guilty() ? GPUWIRE_ERR_TIMEOUT : GPUWIRE_OK, short_timeout_s + grace_s);
}

// Rank 2 meets only rank 0 first, and then waits for the guilty rank inside NCCL.
void abort_while_nccl_connects(Job &job) {
  if (job.is_guilty()) {
    suite::sleep_for(0.3);
    CHECK_EQUAL(gpuwire_abort(job.comm, "out of patience"), GPUWIRE_OK);
  } else {
    CHECK_EQUAL(gpuwire_barrier(job.comm), GPUWIRE_ERR_PEER);
  }
  job.check_failure(GPUWIRE_ERR_ABORTED, {"out of patience"});
  nothing_fails(job);
}

enum class Collective { allreduce, broadcast, allgather };

// Between hosts, only its checksum stands between a small collective and a wrong result.
std::function<void(Job &)> damage_to(Collective collective) {
  return [=](Job &job) {
    constexpr size_t bytes = 1000;
    const DeviceBuffer own(bytes, 1), all(3 * bytes, 0);
    const auto run = [&] {
      const gpuwire_status status =
          collective == Collective::broadcast   ? gpuwire_broadcast(job.comm, own.data(), bytes, 0, nullptr)
          : collective == Collective::allgather ? gpuwire_allgather(job.comm, own.data(), all.data(), bytes, nullptr)
              : gpuwire_allreduce(job.comm, own.data(), all.data(), bytes / 8, GPUWIRE_UINT64, GPUWIRE_SUM, nullptr);
      return status != GPUWIRE_OK ? status : gpuwire_wait_stream(job.comm, nullptr);
    };
    CHECK_EQUAL(run(), GPUWIRE_OK);
    job.rank.barrier();
    if (job.is_guilty()) script("collective-is-damaged");
    const gpuwire_status status = run();
    if (job.is_guilty()) CHECK(status != GPUWIRE_OK);
    CHECK(soon([&] { return gpuwire_check(job.comm) != GPUWIRE_OK; }));
    job.destroy(GPUWIRE_OK);
  };
}

// Nothing touches the buffers any more, so destroy succeeds whatever becomes of NCCL.
std::function<void(Job &)> teardown_with(const std::string &fault, bool never_returns) {
  return [=](Job &job) {
    if (job.is_guilty()) script(fault);
    job.shorten_timeout();
    job.destroy(GPUWIRE_OK, short_timeout_s + grace_s);
    job.before.check_restored(never_returns && job.is_guilty());
  };
}

void exit_during_a_slow_destroy(Job &job) {
  script("destroy-is-slow");
  job.shorten_timeout();
  job.destroy(GPUWIRE_OK, short_timeout_s + grace_s);
  std::exit(0);
}

void add(const std::string &name, const std::vector<Variant> &variants, const std::function<void(Job &)> &body) {
  add_job("failure/" + name, variants, body);
}

}  // namespace

void add_failure_cases() {
  const Variant nccl{"NCCL", GPUWIRE_TRANSPORT_NCCL, false, false};
  const Variant graph{"NCCL committed", GPUWIRE_TRANSPORT_NCCL, false, true};
  const Variant network{"NCCL between hosts", GPUWIRE_TRANSPORT_NCCL, true, true};
  const Variant ipc{"IPC", GPUWIRE_TRANSPORT_IPC, false, false};
  const Variant ipc_graph{"IPC committed", GPUWIRE_TRANSPORT_IPC, false, true};
  const Variant oldest{"NCCL 2.22", GPUWIRE_TRANSPORT_NCCL, true, true, {{"STANDIN_NCCL_VERSION", "22203"}}};
  const Variant blocking{"NCCL blocking", GPUWIRE_TRANSPORT_NCCL, true, false, {{"NCCL_COMM_BLOCKING", "1"}}};
  const Variant unshared = blocking.with("with no shared flag", "NCCL_COMM_SPLIT_SHARE_RESOURCES", "0");
  const std::vector<Variant> all{nccl, graph, network, ipc, ipc_graph};

  add("none", {oldest, blocking, unshared}, nothing_fails);
  add("none", all, nothing_fails);
  add("NCCL reports an error", {nccl, graph, network}, nccl_error);
  add("sticky CUDA error", all, sticky_cuda_error);
  add("a launch fails", all, launch_fails);
  add("no thread can start", all, no_thread_can_start);
  add("abort never returns", {nccl, graph}, abort_never_returns);
  add("abort never frees the stream", {network}, abort_never_frees_the_stream);
  add("group end never returns", {nccl}, group_end_never_returns);
  add("abort while NCCL connects", {oldest, blocking, unshared}, abort_while_nccl_connects);
  add("a small reduction arrives damaged", {network}, damage_to(Collective::allreduce));
  add("a small broadcast arrives damaged", {network}, damage_to(Collective::broadcast));
  add("a small allgather arrives damaged", {network}, damage_to(Collective::allgather));
  add("finalize stalls", {graph}, teardown_with("finalize-stalls", false));
  add("finalize never returns", {graph}, teardown_with("finalize-blocks", true));
  add("NCCL's destroy never returns", {graph}, teardown_with("destroy-blocks", true));
  add("exit during a slow destroy", {graph}, exit_during_a_slow_destroy);
}

}  // namespace cases
