#include "location.hpp"

#include <cfloat>
#include <cmath>

namespace suite {

Locator::Candidate Locator::candidate(int rank, int round) const {
  // A round draws on three neighbours in this list.
  const double values[kinds_of_round] = {-HUGE_VAL, -DBL_MAX, -1 - DBL_EPSILON, -1, -DBL_TRUE_MIN, -0.0, 0.0, -0.0,
                                         DBL_TRUE_MIN, 1, DBL_MAX, HUGE_VAL, NAN, -NAN};
  const int64_t locations[] = {INT64_MIN, INT64_MIN + 1, -1, 0, 1, int64_t{1} << 32, INT64_MAX - 1, INT64_MAX};
  Random random(hash(rank_.seed, round, rank));
  const double value = values[(static_cast<unsigned>(round) + random.below(3)) % std::size(values)];
  if (random.one_in(4)) return {value, static_cast<int64_t>(random.next())};
  return {value, locations[random.below(std::size(locations))]};
}

void Locator::prepare(int round) {
  const Candidate own = candidate(rank_.index, round);
  value() = own.value;
  location() = own.location;
}

gpuwire_status Locator::post() { return TRACED(gpuwire_allreduce_location_host(comm_, &value(), &location(), op_)); }

void Locator::expect_result(int round) const {
  const auto beats = [&](const Candidate &a, const Candidate &b) {
    if (std::isnan(a.value) != std::isnan(b.value)) return std::isnan(a.value);
    if (std::isnan(a.value) || a.value == b.value) return a.location < b.location;
    return (a.value < b.value) == (op_ == GPUWIRE_MIN);
  };
  std::vector<Candidate> all;
  for (int rank = 0; rank < rank_.size; ++rank) all.push_back(candidate(rank, round));
  const Candidate best = *std::min_element(all.begin(), all.end(), beats);
  // Zeros of both signs at one location are both right.
  const auto is_result = [&](const Candidate &one) {
    const bool has_value = std::isnan(one.value) ? std::isnan(value()) : bits_of(one.value) == bits_of(value());
    return !beats(best, one) && has_value && one.location == location();
  };
  EXPECT(std::any_of(all.begin(), all.end(), is_result), "after OK, round ", round, " gives ", std::hexfloat, value(),
         " at ", location(), " instead of ", best.value, " at ", best.location);
  expect_guards();
}

void Locator::expect_guards() const {
  value_.expect_guards();
  location_.expect_guards();
}

} // namespace suite
