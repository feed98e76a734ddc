// Failures of CUDA and NCCL themselves, in a communicator that was working.
#include <atomic>

#include "ring.hpp"

namespace cases {
namespace {

constexpr int ranks = 3;
constexpr int guilty = 1;

struct Variant {
  std::string name;
  int32_t transport;
  bool separate_hosts;
  bool committed;
  std::vector<std::pair<const char *, const char *>> settings{};
};

// A communicator that has made one good exchange.
struct Job {
  Job(Rank &this_rank, const Variant &variant) : rank(this_rank), comm(create(variant)), ring(rank, comm) {
    before.gpu_objects += 2;  // the ring's buffers
    if (variant.committed) CHECK_EQUAL(gpuwire_group_commit(ring.group), GPUWIRE_OK);
    ring.exchange_and_verify();
    rank.barrier();
  }

  gpuwire_comm *create(const Variant &variant) {
    if (variant.transport == GPUWIRE_TRANSPORT_NCCL) set("STANDIN_UUID", std::to_string(rank.number));
    if (variant.separate_hosts) {
      for (const char *variable : {"GPUWIRE_HOST_ID", "NCCL_HOSTID"}) set(variable, std::to_string(rank.number));
    }
    for (const auto &[variable, value] : variant.settings) set(variable, value);
    make_context_current();
    before = Holdings::now();
    gpuwire_comm *created = nullptr;
    CHECK_EQUAL(rank.create(config_for(variant.transport, long_timeout_s), &created), GPUWIRE_OK);
    return created;
  }

  bool is_guilty() const { return rank.number == guilty; }

  // The guilty rank has its own status, and the others hear of it long before the timeout.
  void check_failure(gpuwire_status own_status, const std::vector<std::string> &phrases) const {
    const gpuwire_status expected = is_guilty() ? own_status : GPUWIRE_ERR_PEER;
    CHECK(soon([&] { return gpuwire_check(comm) != GPUWIRE_OK; }));
    CHECK_EQUAL(gpuwire_check(comm), expected);
    CHECK_EQUAL(gpuwire_culprit(comm), guilty);
    CHECK_EQUAL(ring.exchange(), expected);
    char report[8192];
    gpuwire_report(comm, report, sizeof report);
    check_mentions(report, phrases);
  }

  // Rank 0 never posts, so the guilty rank's stream is stuck until the library frees it.
  void abort_a_stuck_exchange() const {
    if (rank.number != 0) CHECK_EQUAL(gpuwire_post(ring.group, nullptr), GPUWIRE_OK);
    if (is_guilty()) CHECK_EQUAL(cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
    rank.barrier();
    const Stopwatch watch;
    if (is_guilty()) CHECK_EQUAL(gpuwire_abort(comm, "out of patience"), GPUWIRE_OK);
    CHECK(watch.seconds() < grace_s);
    check_failure(GPUWIRE_ERR_ABORTED, {"out of patience"});
  }

  void shorten_timeout() const { CHECK_EQUAL(gpuwire_set_timeout(comm, short_timeout_s), GPUWIRE_OK); }

  void destroy(gpuwire_status expected, double limit_s = grace_s) {
    const Stopwatch watch;
    CHECK_EQUAL(gpuwire_group_destroy(&ring.group), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_destroy(&comm), expected);
    CHECK(watch.seconds() < limit_s);
    CHECK(comm == nullptr);
  }

  Rank &rank;
  Holdings before{};
  gpuwire_comm *comm;
  Ring ring;
};

void check_stream_is_freed() {
  CHECK(soon([] { return cuStreamQuery(nullptr) == CUDA_SUCCESS; }));
}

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
  job.check_failure(GPUWIRE_ERR_CUDA, {"CUDA_ERROR_ILLEGAL_ADDRESS"});
  if (!job.is_guilty()) check_stream_is_freed();
  job.destroy(GPUWIRE_OK);
}

void launch_fails(Job &job) {
  if (job.is_guilty()) script("cuLaunchKernel,cuGraphLaunch");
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
  for (const Variant &variant : variants) {
    add_case("failure/" + name + ", " + variant.name, ranks, [=](Rank &rank) {
      Job job(rank, variant);
      body(job);
    });
  }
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
  const std::vector<Variant> all{nccl, graph, network, ipc, ipc_graph};

  add("none", {oldest, blocking}, nothing_fails);
  add("none", all, nothing_fails);
  add("NCCL reports an error", {nccl, graph, network}, nccl_error);
  add("sticky CUDA error", all, sticky_cuda_error);
  add("a launch fails", all, launch_fails);
  add("no thread can start", all, no_thread_can_start);
  add("abort never returns", {nccl, graph}, abort_never_returns);
  add("abort never frees the stream", {network}, abort_never_frees_the_stream);
  add("group end never returns", {nccl}, group_end_never_returns);
  add("abort while NCCL connects", {oldest, blocking}, abort_while_nccl_connects);
  add("finalize stalls", {graph}, teardown_with("finalize-stalls", false));
  add("finalize never returns", {graph}, teardown_with("finalize-blocks", true));
  add("NCCL's destroy never returns", {graph}, teardown_with("destroy-blocks", true));
  add("exit during a slow destroy", {graph}, exit_during_a_slow_destroy);
}

}  // namespace cases
