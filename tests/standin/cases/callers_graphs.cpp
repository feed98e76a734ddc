// The application's own graphs, on an NCCL that cannot be captured, and when they are misused.
#include <atomic>

#include "callers_graph.hpp"
#include "job.hpp"

namespace cases {
namespace {

// The ring's messages go through NCCL, and the sum is direct.
void only_nccl_is_refused(Job &job, const std::string &advice) {
  double value = 1;
  DeviceBuffer sum(sizeof value, 0);
  sum.write(&value);
  const CallersGraph graph([&](CUstream stream) {
    CHECK_EQUAL(gpuwire_post(job.ring.group, stream), GPUWIRE_ERR_UNSUPPORTED);
    check_mentions(gpuwire_last_error(), {advice, "end the capture"});
    CHECK_EQUAL(gpuwire_allreduce(job.comm, sum.data(), sum.data(), 1, GPUWIRE_FLOAT64, GPUWIRE_SUM, stream), GPUWIRE_OK);
  });
  graph.launch();
  graph.launch();
  CHECK_EQUAL(gpuwire_wait_stream(job.comm, graph.stream), GPUWIRE_OK);
  sum.read(&value);
  CHECK(value == 9);
  job.ring.exchange_and_verify();
  job.destroy(GPUWIRE_OK);
}

// The others are late, so the first replay is still waiting when the second begins.
void replays_overlap(Job &job) {
  const auto post = [&](CUstream stream) { CHECK_EQUAL(gpuwire_post(job.ring.group, stream), GPUWIRE_OK); };
  const CallersGraph first(post), second(post);
  job.rank.barrier();
  if (job.is_guilty()) first.launch(), second.launch();
  else suite::sleep_for(0.5), first.launch();
  CHECK(soon([&] { return gpuwire_check(job.comm) == GPUWIRE_ERR_MISMATCH; }));
  check_mentions(gpuwire_last_error(), {"two replays", "at once"});
  CHECK_EQUAL(gpuwire_culprit(job.comm), guilty);
  for (const CallersGraph *graph : {&first, &second}) {
    CHECK(soon([&] { return cuStreamQuery(graph->stream) == CUDA_SUCCESS; }));
  }
}

// The short sum would begin and end while the long one is still adding its terms. Only one rank has any.
void exact_sums_overlap(Job &job) {
  const std::vector<double> ones(job.is_guilty() ? 1 << 24 : 1, 1.0);
  DeviceBuffer terms(sizeof(double) * ones.size(), 0), sums(2 * sizeof(double), 0);
  terms.write(ones.data());
  CHECK_EQUAL(gpuwire_warm_up_all(job.comm), GPUWIRE_OK);
  const auto sum_of = [&](size_t count, int into) {
    return [&job, &terms, count, sum = static_cast<double *>(sums.data()) + into](CUstream stream) {
      const size_t own = job.is_guilty() ? count : 0;
      CHECK_EQUAL(gpuwire_sum_exact(job.comm, terms.data(), own, GPUWIRE_FLOAT64, sum, stream), GPUWIRE_OK);
    };
  };
  const CallersGraph slow(sum_of(ones.size(), 0)), quick(sum_of(10, 1));
  const double began = suite::now();
  slow.launch();
  CHECK_EQUAL(gpuwire_wait_stream(job.comm, slow.stream), GPUWIRE_OK);
  const double duration = suite::now() - began;
  job.rank.barrier();
  slow.launch();
  if (job.is_guilty()) suite::sleep_for(duration / 2);
  else CHECK_EQUAL(cuStreamSynchronize(slow.stream), CUDA_SUCCESS);
  quick.launch();
  for (const CallersGraph *graph : {&slow, &quick}) CHECK_EQUAL(cuStreamSynchronize(graph->stream), CUDA_SUCCESS);
  if (gpuwire_check(job.comm) != GPUWIRE_OK) return check_mentions(gpuwire_last_error(), {"two replays", "at once"});
  double found[2];
  sums.read(found);
  CHECK(!job.is_guilty() || (found[0] == ones.size() && found[1] == 10));
}

// One end's registration would fail, if NCCL tried.
void large_messages_between_hosts(Job &job) {
  if (job.is_guilty()) script("registration-fails");
  const CallersGraph graph([&](CUstream stream) { CHECK_EQUAL(gpuwire_post(job.ring.group, stream), GPUWIRE_OK); });
  job.ring.forget_arrival();
  graph.launch();
  CHECK_EQUAL(gpuwire_wait_stream(job.comm, graph.stream), GPUWIRE_OK);
  job.ring.verify();
  job.destroy(GPUWIRE_OK);
}

// The guilty rank gives up on a call in which NCCL goes on to launch, behind work of the rank's own. A live graph keeps
// NCCL's abort from waiting for the stream.
void late_launch_is_drained(Job &job, bool is_group) {
  static std::atomic<bool> may_end{false};
  const DeviceBuffer values(1000, 1);
  const auto sum = [&](CUstream stream) {
    return gpuwire_allreduce(job.comm, values.data(), values.data(), 125, GPUWIRE_UINT64, GPUWIRE_SUM, stream);
  };
  CHECK_EQUAL(gpuwire_warm_up_all(job.comm), GPUWIRE_OK);
  const CallersGraph graph([&](CUstream stream) { CHECK_EQUAL(sum(stream), GPUWIRE_OK); });
  const auto post = [&] { return is_group ? gpuwire_post(job.ring.group, graph.stream) : sum(graph.stream); };
  CHECK_EQUAL(post(), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_wait_stream(job.comm, graph.stream), GPUWIRE_OK);
  job.rank.barrier();
  if (job.is_guilty()) {
    job.shorten_timeout();
    script("group-is-slow");
    CHECK(post() != GPUWIRE_OK);
    suite::sleep_for(1.5);  // for the abort from another thread, which would wait for the work below
    CHECK_EQUAL(standin::launch(graph.stream, [] { suite::eventually(long_timeout_s, [] { return may_end.load(); }); }),
                CUDA_SUCCESS);
    script("");
    CHECK_EQUAL(gpuwire_drain(job.comm, 0.5), GPUWIRE_ERR_BUSY);
    may_end = true;
    CHECK_EQUAL(gpuwire_drain(job.comm, long_timeout_s), GPUWIRE_OK);
    CHECK_EQUAL(cuStreamQuery(graph.stream), CUDA_SUCCESS);
  }
  job.rank.barrier();
}

}  // namespace

void add_callers_graph_cases() {
  const Variant committed = on_nccl.commit();
  const std::pair<Variant, std::string> obstacles[] = {
      {committed.release("2.25", "22501"), "use NCCL 2.26"},
      {committed.with("without mixing", "NCCL_GRAPH_MIXING_SUPPORT", "0"), "NCCL_GRAPH_MIXING_SUPPORT"},
      {committed.with("without sharing", "NCCL_COMM_SPLIT_SHARE_RESOURCES", "0"), "NCCL_COMM_SPLIT_SHARE_RESOURCES"}};
  for (const auto &[variant, words] : obstacles) {
    add_job("graphs/refused", {variant}, [advice = words](Job &job) { only_nccl_is_refused(job, advice); });
  }
  add_job("graphs/replays overlap", {on_ipc.commit()}, replays_overlap);
  add_job("graphs/exact sums overlap", {on_ipc, between_hosts}, exact_sums_overlap);
  add_job("graphs/a late collective is drained", {between_hosts}, [](Job &job) { late_launch_is_drained(job, false); });
  add_job("graphs/a late exchange is drained", {between_hosts}, [](Job &job) { late_launch_is_drained(job, true); });
  const Variant gpudirect = between_hosts.commit().with("with GPUDirect", "STANDIN_GPUDIRECT", "1");
  add_job("graphs/large messages", {gpudirect.with("unregistered", "NCCL_GRAPH_REGISTER", "0")},
          large_messages_between_hosts);
}

}  // namespace cases
