// The location of a minimum or a maximum.
#include "../harness/floating_point_mode.hpp"
#include "../harness/location.hpp"
#include "../parts.hpp"

namespace suite {
namespace {

void locate(Rank &rank, int32_t op, Mode mode) {
  if (!has_mode(mode)) throw Skip{"this CPU has no such mode"};
  Locator locator(rank, rank.comm(), op);
  for (int round = 0; round < Locator::kinds_of_round * rank.options.rounds(50, 5, 2); ++round) {
    locator.prepare(round);
    expect_ok_in_mode(mode, [&] { return locator.post(); });
    locator.expect_result(round);
    if (round < Locator::kinds_of_round) EXPECT(rank.same_everywhere(locator.result_bits()), "the ranks' bits differ");
  }
}

} // namespace

void plan_locations(Plan &plan) {
  plan.add("location/min", [](Rank &rank) { locate(rank, GPUWIRE_MIN, Mode::usual); });
  plan.add("location/max/flush-to-zero", [](Rank &rank) { locate(rank, GPUWIRE_MAX, Mode::flush_to_zero); });
}

} // namespace suite
