// Groups of so many messages that preparing them takes real time and memory.
#include "../harness/process.hpp"
#include "../harness/transfer.hpp"
#include "../parts.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <numeric>

namespace suite {
namespace {

/// Words to and from the rank's partner, each a message. They are added in no order, so the library has to sort them.
class ManyMessages {
public:
  ManyMessages(Rank &rank, gpuwire_comm *comm, size_t messages)
      : rank_(rank), group_(comm), out_(rank.device, messages / 2 * word), in_(rank.device, out_.size()) {
    out_.fill_now(hash(rank.seed, rank.index));
    std::vector<int32_t> tags(messages / 2);
    std::iota(tags.begin(), tags.end(), 0);
    Random random(hash(rank.seed, rank.index));
    for (const bool is_send : {true, false}) {
      random.shuffle(tags);
      for (const int32_t tag : tags) {
        expect_status(is_send ? gpuwire_group_send(group_, out_.data() + tag * word, word, rank.partner(), tag)
                              : gpuwire_group_recv(group_, in_.data() + tag * word, word, rank.partner(), tag),
                      GPUWIRE_OK);
      }
    }
  }

  gpuwire_status commit() const { return TRACED(gpuwire_group_commit(group_)); }
  gpuwire_status post() const { return TRACED(gpuwire_post(group_, rank_.stream)); }
  void finish() const {
    EXPECT_OK(gpuwire_wait(group_));
    in_.expect(hash(rank_.seed, rank_.partner()));
  }

private:
  static constexpr size_t word = 8;

  Rank &rank_;
  const Group group_;
  const Buffer out_, in_;
};

/// Lets the process map only `headroom` more bytes, until the end of the scope.
class AddressSpaceCap {
public:
  explicit AddressSpaceCap(size_t headroom) {
    getrlimit(RLIMIT_AS, &before_);
    const rlimit capped{mapped_bytes() + headroom, before_.rlim_max};
    EXPECT(setrlimit(RLIMIT_AS, &capped) == 0, "cannot set RLIMIT_AS");
  }
  ~AddressSpaceCap() { setrlimit(RLIMIT_AS, &before_); }
  AddressSpaceCap(const AddressSpaceCap &) = delete;
  AddressSpaceCap &operator=(const AddressSpaceCap &) = delete;

private:
  rlimit before_{};
};

void require_enforced_cap() {
  const AddressSpaceCap cap(MiB);
  void *beyond = mmap(nullptr, 2 * MiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (beyond != MAP_FAILED) throw Skip{"RLIMIT_AS is not enforced here"};
}

void expect_out_of_memory(gpuwire_comm *comm, gpuwire_status status) {
  expect_status(status, GPUWIRE_ERR_UNSUPPORTED);
  expect_mention(gpuwire_last_error(), "memory");
  EXPECT_OK(gpuwire_check(comm));
}

// A post's rank is its own peer: another that prepared more slowly could rightly make it time out. A commit allows for that.
void each_call_is_bounded(Rank &rank, bool committed) {
  const Comm comm = rank.create();
  const size_t messages = rank.options.rounds(4 << 20, 1 << 20, 1 << 20);
  const ManyMessages many(rank, comm, rank.device.scaled(messages));
  const auto repeat_while_busy = [&](const char *label, gpuwire_status (ManyMessages::*call)() const) {
    gpuwire_status status = GPUWIRE_ERR_BUSY;
    while (status == GPUWIRE_ERR_BUSY) {
      const double started = now();
      status = (many.*call)();
      rank.expect_within(label, started, rank.options.timeout + 1);
    }
    expect_status(status, GPUWIRE_OK);
  };
  rank.barrier();
  EXPECT_OK(gpuwire_set_timeout(comm, rank.options.timeout));
  if (committed) repeat_while_busy("commit returned", &ManyMessages::commit);
  if (rank.partner() != rank.index) {
    EXPECT_OK(gpuwire_set_timeout(comm, rank.patience()));
    rank.barrier();
  }
  repeat_while_busy("post returned", &ManyMessages::post);
  // The transfer itself may take longer than the short timeout.
  EXPECT_OK(gpuwire_set_timeout(comm, rank.patience()));
  many.finish();
}

void adding_without_memory(Rank &rank) {
  require_enforced_cap();
  const Comm comm = rank.create();
  const Transfer ring(rank, comm, KiB);
  ring.run(0);
  if (rank.index == 0) {
    const Group group(comm);
    gpuwire_status status = GPUWIRE_OK;
    {
      const AddressSpaceCap cap(16 * MiB);
      trace(SUITE_HERE("gpuwire_group_send"));
      for (int32_t tag = 0; tag < 1 << 24 && status == GPUWIRE_OK; ++tag) {
        status = gpuwire_group_send(group, ring.out.data(), 8, rank.right, tag);
      }
    }
    expect_out_of_memory(comm, status);
  }
  ring.run(1);
}

// The cap rises in steps until the call succeeds, so that its large allocations fail one after another.
void preparing_without_memory(Rank &rank, bool committed) {
  require_enforced_cap();
  const Comm comm = rank.create();
  const ManyMessages many(rank, comm, 1 << 18);
  const auto prepare = [&] { return committed ? many.commit() : many.post(); };
  int refusals = 0;
  if (rank.index != 0) EXPECT_OK(prepare());
  for (size_t headroom = 256 * KiB; rank.index == 0; headroom += headroom / 2, ++refusals) {
    const During during("a cap of ", headroom, " more bytes");
    const gpuwire_status status = (AddressSpaceCap(headroom), prepare());
    if (status == GPUWIRE_OK) break;
    expect_out_of_memory(comm, status);
  }
  if (committed) EXPECT_OK(many.post());
  many.finish();
  Transfer(rank, comm, KiB).run();
  EXPECT(rank.index != 0 || refusals > 0, "the lowest cap refused nothing");
}

} // namespace

void plan_large_groups(Plan &plan) {
  plan.add("large-group/post-is-bounded", [](Rank &rank) { each_call_is_bounded(rank, false); }).with_ranks(1);
  plan.add("large-group/commit-is-bounded", [](Rank &rank) { each_call_is_bounded(rank, true); }).with_ranks(1);
  plan.add("large-group/commit-allows-for-peers", [](Rank &rank) { each_call_is_bounded(rank, true); }).with_ranks(2);
  // Under such a cap the CUDA driver would fail before the library does.
  if (plan.options.setup.gpu()) return;
  // New processes have no freed memory to fall back on.
  const auto add = [&](const char *name, void (*body)(Rank &)) {
    plan.add(text("large-group/out-of-memory/", name), body).with_ranks(2).in_own_processes();
  };
  add("add", adding_without_memory);
  add("post", [](Rank &rank) { preparing_without_memory(rank, false); });
  add("commit", [](Rank &rank) { preparing_without_memory(rank, true); });
}

} // namespace suite
