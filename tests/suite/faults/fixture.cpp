#include "fixture.hpp"

namespace suite {

Fixture::Fixture(Rank &own_rank, double timeout_s, const Creation &creation, Links links)
    : rank(own_rank), timeout(timeout_s), victim(static_cast<int>(rank.seed % rank.size)),
      is_victim(rank.index == victim), comm(rank.create(creation)) {
  const int32_t neighbours[] = {rank.left, rank.right};
  if (links == Links::ring) EXPECT_OK(gpuwire_warm_up(comm, neighbours, 2));
  if (timeout >= rank.patience()) EXPECT_OK(gpuwire_set_timeout(comm, timeout));
}

void Fixture::arm() {
  rank.barrier();
  EXPECT_OK(gpuwire_set_timeout(comm, timeout));
  rank.barrier();
}

void Fixture::begin() {
  arm();
  rank.mark(Mark::fault);
}

gpuwire_status Fixture::until_failure(const Transfer &transfer, int first_round) {
  for (int round = first_round;; ++round) {
    if (const gpuwire_status status = transfer.attempt(round); status != GPUWIRE_OK) return status;
  }
}

gpuwire_status Fixture::await_failure() const {
  TRACED(eventually(rank.patience() + 2 * rank.options.timeout, [&] { return gpuwire_check(comm) != GPUWIRE_OK; }));
  return gpuwire_check(comm);
}

void Fixture::expect(gpuwire_status found, const Verdict &verdict, double limit) {
  if (found != GPUWIRE_OK) {
    const During during("this failure: ", gpuwire_last_error());
    if (!rank.marked(Mark::fault)) fail("the communicator failed before the fault");
    const double fault_at = rank.await(Mark::fault);
    rank.expect_within("noticed", fault_at, limit);
    if (found == GPUWIRE_ERR_TIMEOUT && now() - fault_at < timeout / 2) fail("timed out early");
  }
  expect_untimed(found, verdict);
  rank.mark(Mark::noticed);
}

void Fixture::expect_untimed(gpuwire_status found, const Verdict &verdict) {
  expect_status(found, verdict.status);
  const std::string error = gpuwire_last_error(), report = report_of(comm);
  const int last_culprit = gpuwire_last_culprit(), culprit = gpuwire_culprit(comm);
  const During during("this failure: ", report);
  if (verdict.culprit == any_rank) EXPECT(culprit >= 0 && culprit < rank.size, "the culprit is ", culprit);
  else EXPECT_EQUAL(culprit, verdict.culprit);
  EXPECT_EQUAL(last_culprit, culprit);
  for (const std::string &words : verdict.mentions) {
    expect_mention(report, words);
    expect_mention(error, words);
  }
  EXPECT_STATUS(gpuwire_check(comm), verdict.status);
  EXPECT_STATUS(gpuwire_barrier(comm), verdict.status);
}

Verdict Fixture::lost(int who) const {
  return {GPUWIRE_ERR_PEER, who, {text("rank ", who), text("pid ", rank.pid_of(who))}};
}

Verdict Fixture::timed_out_on(int who) const {
  return {GPUWIRE_ERR_TIMEOUT, who, {text("rank ", who), text("pid ", rank.pid_of(who))}};
}

void Fixture::end_healthy() {
  EXPECT_OK(gpuwire_set_timeout(comm, rank.patience()));
  rank.barrier();
  Transfer(rank, comm, KiB).run(INT32_MAX);
  EXPECT_OK(gpuwire_check(comm));
  end();
}

bool Fixture::mpi_may_hold_buffers() const { return rank.setup.mpi() && rank.setup.host() && rank.any_has_ended(); }

void Fixture::end() {
  const double limit = cleanup_limit + rank.options.slack;
  const double began = now();
  const gpuwire_status drained = TRACED(gpuwire_drain(comm, mpi_may_hold_buffers() ? 0.2 : limit));
  if (now() - began > one_second) rank.measured("drained", now() - began, "s");
  const bool is_held = drained == GPUWIRE_ERR_BUSY && mpi_may_hold_buffers();
  if (is_held) expect_mention(gpuwire_last_error(), "MPI still holds");
  else expect_status(drained, GPUWIRE_OK);
  EXPECT(eventually(limit, [&] { return rank.device.idle(rank.stream); }), "the stream is still held");
  // MPI lets go of a sender's buffer only while its receiver drains.
  rank.barrier([&] {
    if (rank.setup.mpi()) gpuwire_drain(comm, 0);
  });
  // Destroy gives up after one timeout, and cases use shorter ones than NCCL's abort needs.
  gpuwire_set_timeout(comm, is_held ? 0.1 : limit);
  const double started = now();
  if (is_held && gpuwire_destroy(&comm.handle) != GPUWIRE_OK) expect_mention(gpuwire_last_error(), "MPI still holds");
  comm.destroy();
  rank.expect_within("destroyed", started, cleanup_limit);
}

} // namespace suite
