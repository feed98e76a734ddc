#include "abuse.hpp"

namespace suite {
namespace {

void abuse_then_exchange(Rank &rank, Abuse abuse) {
  const Transfer ring(rank, rank.comm(), 1000);
  std::optional<Skip> skip;
  try {
    if (rank.index == 0) abuse(rank, ring);
  } catch (const Skip &reason) {
    skip = reason;
  }
  EXPECT_OK(gpuwire_check(rank.comm()));
  rank.barrier();
  ring.run();
  if (skip) throw *skip;
}

} // namespace

void add_abuse(Plan &plan, const std::string &name, Abuse abuse) {
  plan.add("bad-input/" + name, [abuse](Rank &rank) { abuse_then_exchange(rank, abuse); });
}

void expect_unposted(Rank &rank, const Group &group, const std::string &words) {
  EXPECT_REFUSED(gpuwire_start(group, rank.stream), words);
  EXPECT_REFUSED(gpuwire_post(group, rank.stream), words);
  EXPECT_REFUSED(gpuwire_group_commit(group), words);
  EXPECT_OK(gpuwire_group_clear(group));
}

} // namespace suite
