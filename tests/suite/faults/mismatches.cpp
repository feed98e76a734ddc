// Ranks that disagree on what is being exchanged.
#include "../harness/distribution.hpp"
#include "../harness/exact_sum.hpp"
#include "../harness/location.hpp"
#include "../harness/reduction.hpp"
#include "../parts.hpp"
#include "fixture.hpp"

#include <unistd.h>

#include <csignal>

namespace suite {
namespace {

/// The victim sends to its right neighbour.
class MismatchFixture : public Fixture {
public:
  explicit MismatchFixture(Rank &own_rank)
      : Fixture(own_rank, own_rank.options.timeout), sender(victim), receiver((victim + 1) % rank.size) {}

  Transfer transfer(size_t bytes) { return one_way(rank, comm, sender, receiver, bytes); }

  /// Only the receiver must hear at once: the others may find out at a later call.
  void expect_mismatch(gpuwire_status status, std::vector<std::string> mentions = {}) {
    if (status == GPUWIRE_OK && rank.index != receiver) status = await_failure();
    for (const int end : {sender, receiver}) mentions.push_back(text("rank ", end));
    expect(status, {GPUWIRE_ERR_MISMATCH, rank.index == sender ? receiver : sender, mentions}, timeout + one_second);
    end();
  }

  const int sender, receiver;
};

struct Piece {
  int32_t tag;
  size_t bytes;
};

struct Difference {
  const char *name;
  std::vector<Piece> sent, expected;
  std::vector<std::string> mentions;
  bool at_commit = false;
};

void messages_differ(Rank &rank, const Difference &difference) {
  MismatchFixture fixture(rank);
  const Transfer agreed = fixture.transfer(KiB);
  std::deque<Buffer> buffers;
  const Group group(fixture.comm);
  if (rank.index == fixture.sender) {
    for (const auto &[tag, bytes] : difference.sent) {
      group.send(buffers.emplace_back(rank.device, bytes), rank.right, tag);
    }
  } else if (rank.index == fixture.receiver) {
    for (const auto &[tag, bytes] : difference.expected) {
      group.receive(buffers.emplace_back(rank.device, bytes), rank.left, tag);
    }
  }
  agreed.run();
  fixture.begin();
  fixture.expect_mismatch(difference.at_commit ? TRACED(gpuwire_group_commit(group)) : group.post_and_wait(rank.stream),
                          difference.mentions);
  for (const Buffer &buffer : buffers) buffer.expect_guards();
}

/// With no `element_bytes` it is a plain message of `capacity` bytes.
struct CountedEnd {
  size_t element_bytes, capacity;
};

void counted_ends_differ(Rank &rank, CountedEnd sent, CountedEnd expected, const std::vector<std::string> &mentions) {
  MismatchFixture fixture(rank);
  const bool sends = rank.index == fixture.sender, receives = rank.index == fixture.receiver;
  const auto [element_bytes, capacity] = sends ? sent : expected;
  const Buffer data(rank.device, std::max<size_t>(element_bytes, 1) * capacity), count(rank.device, 8);
  auto *word = reinterpret_cast<int64_t *>(count.data());
  const int64_t one = 1;
  rank.device.copy_now(word, &one, 8);
  const Group group(fixture.comm);
  if (element_bytes == 0) {
    if (sends) group.send(data, rank.right);
    if (receives) group.receive(data, rank.left);
  } else if (sends) {
    EXPECT_OK(gpuwire_group_send_counted(group, data.data(), element_bytes, capacity, word, rank.right, 0));
  } else if (receives) {
    EXPECT_OK(gpuwire_group_recv_counted(group, data.data(), element_bytes, capacity, word, rank.left, 0));
  }
  fixture.begin();
  fixture.expect_mismatch(group.post_and_wait(rank.stream), mentions);
  data.expect_guards();
  count.expect_guards();
}

// The two groups are alike in everything but their partners.
void committed_in_opposite_orders(Rank &rank, size_t bytes) {
  MismatchFixture fixture(rank);
  const Transfer even = fixture.transfer(bytes), odd = fixture.transfer(bytes);
  for (const Transfer *transfer : {&even, &odd}) EXPECT_OK(gpuwire_group_commit(transfer->group));
  even.run(0);
  odd.run(1);
  fixture.begin();
  const bool swapped = rank.index == fixture.receiver;
  gpuwire_status status = (swapped ? odd : even).post(2);
  if (status == GPUWIRE_OK) status = (swapped ? even : odd).post(3);
  if (status == GPUWIRE_OK) status = TRACED(gpuwire_wait((swapped ? odd : even).group));
  fixture.expect_mismatch(status);
  even.expect_guards();
  odd.expect_guards();
}

void one_end_commits(Rank &rank, bool sender_commits) {
  MismatchFixture fixture(rank);
  const Transfer transfer = fixture.transfer(KiB);
  fixture.begin();
  if (rank.index == (sender_commits ? fixture.sender : fixture.receiver)) {
    const gpuwire_status status = TRACED(gpuwire_group_commit(transfer.group));
    EXPECT_STATUS(status, GPUWIRE_ERR_MISMATCH);
    fixture.expect_mismatch(status, {"commit"});
  } else {
    // The commit is then already waiting, and has to look again when this post comes.
    sleep_for(0.05);
    fixture.expect_mismatch(transfer.group.post_and_wait(rank.stream), {"commit"});
  }
  transfer.expect_guards();
}

void committed_meets_uncommitted(Rank &rank) {
  MismatchFixture fixture(rank);
  const Transfer committed = fixture.transfer(2 * MiB), loose = fixture.transfer(2 * MiB);
  EXPECT_OK(gpuwire_group_commit(committed.group));
  fixture.begin();
  fixture.expect_mismatch((rank.index == fixture.sender ? committed : loose).group.post_and_wait(rank.stream));
  committed.expect_guards();
  loose.expect_guards();
}

/// The victim makes one call and all others another. Nobody may get OK; a timeout will do if it names the victim.
void expect_disagreement(Fixture &fixture, gpuwire_status status) {
  const bool timed_out = status == GPUWIRE_ERR_TIMEOUT;
  const Verdict verdict = timed_out ? Verdict{status, gpuwire_culprit(fixture.comm), {text("rank ", fixture.victim)}}
                                    : Verdict{GPUWIRE_ERR_MISMATCH, any_rank, {text("rank ", fixture.victim)}};
  fixture.expect(status, verdict, fixture.timeout + one_second);
  fixture.end();
}

void reductions_differ(Rank &rank, const Reduction &usual, const Reduction &odd) {
  Fixture fixture(rank, rank.options.timeout);
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  Reducer reducer(rank, fixture.comm, fixture.is_victim ? odd : usual);
  reducer.prepare(0);
  fixture.begin();
  expect_disagreement(fixture, reducer.post_and_wait());
  reducer.output().expect_guards();
}

using MakeOperation = std::function<std::unique_ptr<Operation>(Rank &, gpuwire_comm *)>;

template <class Doer, class What> MakeOperation maker_of(What what) {
  return [what](Rank &rank, gpuwire_comm *comm) { return std::make_unique<Doer>(rank, comm, what); };
}

struct Disagreement {
  const char *name;
  MakeOperation usual, odd;
  /// What the report must say of the odd call.
  const char *words;
};

// The timeout is long: every rank must be told.
void collectives_differ(Rank &rank, const Disagreement &disagreement) {
  Fixture fixture(rank, long_timeout);
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  const auto usual = disagreement.usual(rank, fixture.comm), odd = disagreement.odd(rank, fixture.comm);
  usual->run(0);
  Operation &own = fixture.is_victim ? *odd : *usual;
  own.prepare(1);
  fixture.begin();
  // Whoever could finish without the victim has the time to.
  if (fixture.is_victim) sleep_for(0.05);
  const Verdict verdict{GPUWIRE_ERR_MISMATCH, any_rank, {text("rank ", fixture.victim), disagreement.words}};
  fixture.expect(own.post_and_wait(), verdict, rank.options.timeout + one_second);
  fixture.end();
  own.expect_guards();
}

std::vector<Disagreement> disagreements() {
  const auto of = [](auto call, size_t bytes, bool on_host = false, int root = 0) {
    return maker_of<Distributor>(Distribution{call, bytes, on_host, root});
  };
  const auto sum = [](bool on_host, int32_t type) { return maker_of<Summer>(ExactSum{10, on_host, type}); };
  constexpr auto broadcast = Distribution::broadcast, allgather = Distribution::allgather;
  constexpr auto alltoall = Distribution::alltoall;
  // The quick form takes every other one.
  return {
      {"broadcast/root", of(broadcast, 64), of(broadcast, 64, false, 1), "root 1"},
      {"broadcast/size", of(broadcast, 64), of(broadcast, 3 * MiB), "3145728"},
      {"allgather/size", of(allgather, 1000), of(allgather, 1001), "1001"},
      {"allgather/broadcast", of(allgather, 64), of(broadcast, 64), "gpuwire_broadcast"},
      {"large-broadcast/root", of(broadcast, 100 * KiB), of(broadcast, 100 * KiB, false, 1), "root 1"},
      {"large-allgather/size", of(allgather, 100 * KiB), of(allgather, 100 * KiB + 1), "102401"},
      {"alltoall/size", of(alltoall, 100 * KiB), of(alltoall, 1001), "1001"},
      {"alltoall/no-bytes", of(alltoall, 64), of(alltoall, 0), "0 bytes"},
      {"broadcast/alltoall", of(broadcast, 64), of(alltoall, 64), "gpuwire_alltoall"},
      {"alltoall/allgather", of(alltoall, 64), of(allgather, 64), "gpuwire_allgather"},
      {"exact-sum/type", sum(false, GPUWIRE_FLOAT64), sum(false, GPUWIRE_FLOAT32), "GPUWIRE_FLOAT32"},
      {"exact-sum/host-memory", sum(false, GPUWIRE_FLOAT64), sum(true, GPUWIRE_FLOAT64), "gpuwire_sum_exact_host"},
      {"location/operation", maker_of<Locator>(GPUWIRE_MIN), maker_of<Locator>(GPUWIRE_MAX), "GPUWIRE_MAX"},
      {"location/exact-sum", maker_of<Locator>(GPUWIRE_MIN), sum(true, GPUWIRE_FLOAT64), "gpuwire_sum_exact_host"},
      {"host-broadcast/root", of(broadcast, 64, true), of(broadcast, 64, true, 1), "root 1"},
      {"host-broadcast/size", of(broadcast, 2 * MiB, true), of(broadcast, 4 * MiB, true), "4194304"},
      {"host-alltoall/size", of(alltoall, 64, true), of(alltoall, 65, true), "65"},
      {"host-allgather/size", of(allgather, 64, true), of(allgather, 0, true), "0 bytes"},
      {"broadcast/host-memory", of(broadcast, 64), of(broadcast, 64, true), "gpuwire_broadcast_host"},
      {"host-exact-sum/type", sum(true, GPUWIRE_FLOAT64), sum(true, GPUWIRE_FLOAT32), "GPUWIRE_FLOAT32"},
  };
}

void group_meets_reduction(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  EXPECT_OK(gpuwire_warm_up_all(fixture.comm));
  Reducer reducer(rank, fixture.comm, {1});
  const Transfer ring(rank, fixture.comm, 8);
  fixture.begin();
  expect_disagreement(fixture, fixture.is_victim ? ring.group.post_and_wait(rank.stream) : reducer.attempt(0));
  ring.expect_guards();
}

// The ranks agree on the sum itself, so its sender may finish it before the receiver has found the fault.
void receive_is_skipped_before_a_sum(Rank &rank) {
  MismatchFixture fixture(rank);
  Reducer reducer(rank, fixture.comm, {1, GPUWIRE_INT32, GPUWIRE_SUM, true});
  const Transfer skipped = fixture.transfer(64);
  EXPECT_OK(reducer.attempt(0));
  fixture.begin();
  gpuwire_status status = rank.index == fixture.sender ? skipped.attempt(0) : GPUWIRE_OK;
  if (status == GPUWIRE_OK) status = reducer.attempt(1);
  fixture.expect_mismatch(status);
}

// Empty messages both ways look most like a warm-up.
void group_meets_warm_up(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer empty(rank, fixture.comm, {rank.right, 0}, {rank.right, 0});
  const int32_t victim = fixture.victim;
  fixture.begin();
  expect_disagreement(fixture, fixture.is_victim     ? empty.group.post_and_wait(rank.stream)
                               : rank.left == victim ? TRACED(gpuwire_warm_up(fixture.comm, &victim, 1))
                                                     : fixture.await_failure());
}

// Rank 0 is sending to rank 1 when it finds that it disagrees with rank 2, which is stopped and cannot say how.
// Rank 0 reuses its buffer as soon as drain lets it, and only then does rank 1 receive.
void drain_under_suspicion(Rank &rank) {
  constexpr int sender = 0, receiver = 1, stopped = 2;
  Fixture fixture(rank, long_timeout);
  const Transfer large = one_way(rank, fixture.comm, sender, receiver, 8 * MiB);
  const Transfer wrong = one_way(rank, fixture.comm, stopped, sender, rank.index == stopped ? 100 : 200);
  // A single-copy transfer is not tried at first.
  for (int round = 0; round < 2; ++round) large.run(round);
  rank.barrier();

  if (rank.index == stopped) {
    EXPECT_OK(wrong.start(0));
    rank.mark(Mark::posted);
    kill(getpid(), SIGSTOP);
    rank.mark(Mark::noticed);
  } else if (rank.index == sender) {
    EXPECT_OK(large.start(2));
    rank.await(Mark::posted);
    sleep_for(0.1);
    std::thread poster([&] { EXPECT_STATUS(wrong.group.post_and_wait(rank.stream), GPUWIRE_ERR_MISMATCH); });
    EXPECT(eventually(rank.patience(), [&] { return gpuwire_drain(fixture.comm, 0) == GPUWIRE_OK; }),
           "drain stays busy");
    large.out.fill_now(Buffer::untouched);
    rank.mark(Mark::released);
    poster.join();
  } else {
    rank.await(Mark::released);
    // OK is right only if the library had taken a copy, and `attempt` checks that.
    const gpuwire_status status = large.attempt(2);
    if (status != GPUWIRE_OK) expect_status(status, GPUWIRE_ERR_MISMATCH);
    while (!rank.marked(Mark::noticed)) {
      kill(rank.pid_of(stopped), SIGCONT);
      sleep_for(0.01);
    }
  }
  fixture.expect_untimed(fixture.await_failure(), {GPUWIRE_ERR_MISMATCH, rank.index == stopped ? sender : stopped});
  fixture.end();
}

void lists_differ(Rank &rank, bool accumulates) {
  MismatchFixture fixture(rank);
  const Buffer data(rank.device, 80);
  const int64_t indices[] = {9, 0, 4, 7};
  const Group group(fixture.comm);
  if (rank.index == fixture.sender) {
    EXPECT_OK(gpuwire_group_send_indexed(group, data.data(), 8, 10, indices, 4, rank.right, 0));
  } else if (rank.index == fixture.receiver && accumulates) {
    EXPECT_OK(gpuwire_group_accumulate_indexed(group, data.data(), GPUWIRE_INT64, GPUWIRE_SUM, 10, indices, 3, rank.left, 0));
  } else if (rank.index == fixture.receiver) {
    EXPECT_OK(gpuwire_group_recv_indexed(group, data.data(), 8, 10, indices, 3, rank.left, 0));
  }
  fixture.begin();
  fixture.expect_mismatch(group.post_and_wait(rank.stream), {"32 bytes", "24 bytes"});
  data.expect_guards();
}

} // namespace

void plan_mismatches(Plan &plan) {
  const Difference differences[] = {
      {"send-is-longer", {{7, 256 * KiB}}, {{7, 128 * KiB}}, {"262144", "131072", "tag 7"}},
      {"send-is-shorter", {{7, 64 * KiB}}, {{7, 128 * KiB}}, {"65536", "131072", "tag 7"}},
      {"large-send-is-longer", {{7, 24 * MiB}}, {{7, 3 * MiB}}, {"25165824", "3145728"}},
      {"one-byte-off", {{7, 1001}}, {{7, 1002}}, {"1001", "1002"}},
      {"send-is-empty", {{7, 0}}, {{7, 4096}}, {"4096", "0 bytes"}},
      {"receive-is-empty", {{7, 4096}}, {{7, 0}}, {"4096", "0 bytes"}},
      {"tags", {{4711, 512}}, {{4712, 512}}, {"4711", "4712", "512"}},
      {"same-total", {{1, 100}, {2, 300}}, {{1, 300}, {2, 100}}, {"100", "300"}},
      {"extra-empty-message", {{1, 100}, {9876, 0}}, {{1, 100}}, {"9876"}},
      {"sizes-at-commit", {{7, 4 * MiB}}, {{7, 2 * MiB}}, {"4194304", "2097152"}, true},
  };
  for (const Difference &difference : differences) {
    plan.add(text("mismatch/", difference.name), [difference](Rank &rank) { messages_differ(rank, difference); })
        .with_reports(1);
  }
  plan.add("mismatch/opposite-orders", [](Rank &rank) { committed_in_opposite_orders(rank, KiB); });
  plan.add("mismatch/opposite-orders/large", [](Rank &rank) { committed_in_opposite_orders(rank, 4 * MiB); });
  plan.add("mismatch/only-sender-commits", [](Rank &rank) { one_end_commits(rank, true); });
  plan.add("mismatch/only-receiver-commits", [](Rank &rank) { one_end_commits(rank, false); });
  plan.add("mismatch/committed-meets-uncommitted", committed_meets_uncommitted);
  plan.add("mismatch/group-meets-warm-up", group_meets_warm_up);
  if (!plan.options.setup.several_hosts()) {
    plan.add("mismatch/then-drain", drain_under_suspicion).with_ranks(3);
    plan.add("mismatch/receive-skipped-before-a-sum", receive_is_skipped_before_a_sum).with_ranks(2);
  }
  plan.add("mismatch/reduction/group", group_meets_reduction);

  const std::pair<const char *, Reduction> oddities[] = {
      {"count", {300000}},
      {"count-zero", {0}},
      {"type", {1000, GPUWIRE_INT64}},
      {"operation", {1000, GPUWIRE_FLOAT64, GPUWIRE_MAX}},
      {"host-memory", {1000, GPUWIRE_FLOAT64, GPUWIRE_SUM, true}},
  };
  for (const auto &[name, oddity] : oddities) {
    plan.add(text("mismatch/reduction/", name), [odd = oddity](Rank &rank) { reductions_differ(rank, {1000}, odd); });
  }

  const std::vector<Disagreement> all = disagreements();
  for (size_t index = 0; index < all.size(); index += plan.options.quick ? 2 : 1) {
    const Disagreement &one = all[index];
    plan.add(text("mismatch/collective/", one.name), [one](Rank &rank) { collectives_differ(rank, one); });
  }
  const auto add_counted = [&](const char *name, CountedEnd sent, CountedEnd expected, std::vector<std::string> words) {
    plan.add(text("mismatch/counted/", name), [=](Rank &rank) { counted_ends_differ(rank, sent, expected, words); })
        .with_reports(1);
  };
  add_counted("element-size", {8, 300}, {24, 100}, {"300 elements of 8", "100 elements of 24"});
  add_counted("plain-receive", {1, 800}, {0, 800}, {"count of up to 800", "800 bytes"});
  add_counted("capacity", {8, 100}, {8, 101}, {"100 elements", "101 elements"});
  plan.add("mismatch/indexed/accumulated", [](Rank &rank) { lists_differ(rank, true); }).with_reports(1);
  if (plan.options.quick) return;
  plan.add("mismatch/indexed/scattered", [](Rank &rank) { lists_differ(rank, false); }).with_reports(1);
  add_counted("plain-send", {0, 800}, {8, 100}, {"count of up to 100", "800 bytes"});
}

} // namespace suite
