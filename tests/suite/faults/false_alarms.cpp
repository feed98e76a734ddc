// Nothing is wrong, and the library must neither say so nor be a burden.
#include "../harness/process.hpp"
#include "../parts.hpp"
#include "fixture.hpp"

#include <unistd.h>

namespace suite {
namespace {

constexpr int timeouts_of_compute = 10;

/// Short, because these cases last ten of them.
double short_timeout(const Rank &rank) { return rank.options.timeout / 2; }

double cpu_seconds_of(const std::vector<ThreadInfo> &threads) {
  double sum = 0;
  for (const ThreadInfo &thread : threads) sum += thread.cpu_seconds();
  return sum;
}

void computes_on_host(Rank &rank) {
  Fixture fixture(rank, short_timeout(rank));
  const Transfer ring(rank, fixture.comm, KiB);
  ring.run(0);
  fixture.arm();
  // The library's threads may stay alert for a moment after an exchange.
  sleep_for(fixture.timeout);
  std::vector<ThreadInfo> threads = library_threads();
  if (rank.setup.nccl()) threads.erase(std::remove_if(threads.begin(), threads.end(), may_be_nccls), threads.end());
  EXPECT(!threads.empty(), "no thread is named gpuwire-*");
  const double before = cpu_seconds_of(threads), idle_seconds = (timeouts_of_compute - 1) * fixture.timeout;
  sleep_for(idle_seconds);
  const double percent = 100 * (cpu_seconds_of(threads) - before) / idle_seconds;
  rank.barrier();
  ring.run(1);

  rank.measured("idle", percent, "% CPU");
  EXPECT(percent < 0.1 + rank.options.slack / 2, "idle, the library's threads use ", percent, " % of a core");
  fixture.end();
}

void computes_on_stream(Rank &rank) {
  Fixture fixture(rank, short_timeout(rank));
  const Transfer ring(rank, fixture.comm, KiB), committed(rank, fixture.comm, KiB);
  EXPECT_OK(gpuwire_group_commit(committed.group));
  ring.run(0);
  fixture.arm();
  rank.device.spin(timeouts_of_compute * fixture.timeout, rank.stream);
  if (rank.options.needs_caller()) {
    EXPECT_STATUS(ring.post(1), GPUWIRE_ERR_BUSY);
    gpuwire_status status = GPUWIRE_ERR_BUSY;
    while (status == GPUWIRE_ERR_BUSY) status = TRACED(gpuwire_wait_stream(fixture.comm, rank.stream));
    return fixture.end_healthy();
  }
  EXPECT_OK(ring.post(1));
  EXPECT_OK(committed.post(2));
  int calls = 0;
  for (gpuwire_status status = GPUWIRE_ERR_BUSY; status != GPUWIRE_OK; ++calls) {
    const double started = now();
    status = TRACED(calls % 2 ? gpuwire_wait(committed.group) : gpuwire_wait_stream(fixture.comm, rank.stream));
    if (status != GPUWIRE_OK) expect_status(status, GPUWIRE_ERR_BUSY);
    rank.expect_within("returned", started, fixture.timeout + one_second);
    EXPECT_OK(gpuwire_check(fixture.comm));
  }
  EXPECT(calls > 1, "no wait gave BUSY");
  ring.expect_arrived(1);
  committed.expect_arrived(2);
  fixture.end();
}

// Together the posts take longer than the timeout, but none is stuck for that long.
void slow_but_moving(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer ring(rank, fixture.comm, KiB);
  ring.run(0);
  ring.out.fill_now(ring.key_out(1));
  int32_t total = 0;
  const auto sum = [&] { return gpuwire_allreduce_host(fixture.comm, &total, &total, 1, GPUWIRE_INT32, GPUWIRE_SUM); };
  EXPECT_OK(sum());
  fixture.arm();
  for (int post = 0; post < 8; ++post) {
    if (fixture.is_victim) sleep_for(fixture.timeout / 4);
    EXPECT_OK(gpuwire_post(ring.group, rank.stream));
  }
  // A blocking call whose plan is remembered must wait for them too before it posts anything.
  const bool receives_from_victim = !fixture.is_victim && rank.index == (fixture.victim + 1) % rank.size;
  if (receives_from_victim && !rank.setup.gpu() && !rank.setup.mpi()) EXPECT_STATUS(sum(), GPUWIRE_ERR_BUSY);
  rank.barrier();
  EXPECT_OK(ring.finish(1));
  fixture.end();
}

// Through MPI the exchange may stand still meanwhile, with nobody the worse for it.
void computes_before_its_wait(Rank &rank, size_t bytes) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer ring(rank, fixture.comm, bytes);
  ring.run(0);
  fixture.arm();
  EXPECT_OK(ring.start(1));
  sleep_for(2.9 * fixture.timeout);
  EXPECT_OK(gpuwire_check(fixture.comm));
  EXPECT_OK(gpuwire_set_timeout(fixture.comm, rank.patience()));
  EXPECT_OK(ring.finish(1));
  fixture.end_healthy();
}

void long_wait_is_cheap(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  const Transfer ring(rank, fixture.comm, KiB);
  rank.barrier();
  if (fixture.is_victim) sleep_for(0.5);
  EXPECT_OK(ring.start(0));
  const std::vector<ThreadInfo> self = {{gettid(), ""}};
  const double started = now(), before = cpu_seconds_of(self);
  EXPECT_OK(gpuwire_wait(ring.group));
  const double percent = 100 * (cpu_seconds_of(self) - before) / (now() - started);
  if (rank.left == fixture.victim) {
    rank.measured("waiting", percent, "% CPU");
    EXPECT(percent < 50, "a long wait uses ", percent, " % of its core");
  }
  ring.expect_arrived(0);
  fixture.end();
}

// No post overwrites what an earlier one has received, so one wait at the end will do.
void posts_into_separate_places(Rank &rank) {
  constexpr int64_t posts = 40;
  Fixture fixture(rank, rank.patience());
  std::vector<double> sent(1, 1.0), received(posts), sums(posts);
  const Group group(fixture.comm);
  for (int64_t at = 0; at < posts; ++at) {
    EXPECT_OK(gpuwire_group_clear(group));
    EXPECT_OK(gpuwire_group_send(group, sent.data(), 8, rank.right, 0));
    EXPECT_OK(gpuwire_group_recv_indexed(group, received.data(), 8, posts, &at, 1, rank.left, 0));
    EXPECT_OK(gpuwire_post(group, nullptr));
  }
  for (int turn = 0; turn < 5 * posts; ++turn) {
    if (turn % posts == 0) EXPECT_OK(gpuwire_wait_stream(fixture.comm, nullptr));
    EXPECT_OK(gpuwire_sum_exact(fixture.comm, sent.data(), 1, GPUWIRE_FLOAT64, &sums[turn % posts], nullptr));
  }
  EXPECT_OK(gpuwire_wait_stream(fixture.comm, nullptr));
  EXPECT(received == std::vector<double>(posts, 1) && sums == std::vector<double>(posts, rank.size), "wrong data");
  fixture.end_healthy();
}

// That earns a warning, and no more.
void accumulates_with_no_wait(Rank &rank) {
  Fixture fixture(rank, rank.patience());
  const int64_t first = 0, one = 1;
  int64_t total = 0;
  const Group group(fixture.comm);
  EXPECT_OK(gpuwire_group_send(group, &one, 8, rank.right, 0));
  EXPECT_OK(gpuwire_group_accumulate_indexed(group, &total, GPUWIRE_INT64, GPUWIRE_SUM, 1, &first, 1, rank.left, 0));
  for (int post = 0; post < 6; ++post) EXPECT_OK(gpuwire_post(group, nullptr));
  EXPECT_OK(gpuwire_wait(group));
  EXPECT_EQUAL(total, 6);
  fixture.end_healthy();
}

// Adding its own terms is the rank's own work, like a kernel ahead of an exchange. Untouched pages cost no memory.
void long_exact_sum(Rank &rank) {
  constexpr size_t terms = size_t{1} << 28;
  Fixture fixture(rank, rank.size == 1 ? 0.1 : rank.options.timeout / 2);
  const std::unique_ptr<float, decltype(&std::free)> zeros(static_cast<float *>(std::calloc(terms, 4)), std::free);
  double sum = -1;
  fixture.arm();
  // The others have no terms, and allow for those of rank 0.
  if (rank.index > 0) EXPECT_OK(gpuwire_set_timeout(fixture.comm, rank.patience()));
  rank.barrier();
  const size_t own_terms = rank.index == 0 ? terms : 0;
  EXPECT_OK(gpuwire_sum_exact(fixture.comm, zeros.get(), own_terms, GPUWIRE_FLOAT32, &sum, nullptr));
  gpuwire_status status = GPUWIRE_ERR_BUSY;
  while (status == GPUWIRE_ERR_BUSY) status = TRACED(gpuwire_wait_stream(fixture.comm, nullptr));
  expect_status(status, GPUWIRE_OK);
  EXPECT(sum == 0, "the sum is ", sum);
  fixture.end_healthy();
}

} // namespace

void plan_false_alarms(Plan &plan) {
  plan.add("no-fault/computes-on-host", computes_on_host).with_reports(0);
  if (plan.options.setup.gpu()) plan.add("no-fault/computes-on-stream", computes_on_stream).with_reports(0);
  // Posting to host memory with no wait earns a warning.
  plan.add("no-fault/slow-but-moving", slow_but_moving).with_reports(0, !plan.options.setup.gpu());
  for (const size_t bytes : {KiB, 6 * MiB}) {
    if (!plan.options.needs_caller()) break;
    plan.add(text("no-fault/computes-before-its-wait/", bytes == KiB ? "small" : "large"),
             [=](Rank &rank) { computes_before_its_wait(rank, bytes); })
        .with_reports(0);
  }
  if (!plan.options.setup.gpu()) {
    plan.add("no-fault/posts-into-separate-places", posts_into_separate_places).with_reports(0);
    plan.add("no-fault/accumulates-with-no-wait", accumulates_with_no_wait).with_reports(0, 1);
    plan.add("no-fault/long-exact-sum", long_exact_sum).with_ranks(plan.options.setup.mpi() ? 2 : 1).with_reports(0);
  }
  plan.add("no-fault/long-wait", long_wait_is_cheap).with_reports(0);
}

} // namespace suite
