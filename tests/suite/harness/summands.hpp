// Seeded numbers whose sum is hard to get right.
#pragma once

#include "util.hpp"

#include <cmath>
#include <limits>

namespace suite {

enum class Summands { similar, any_exponent, cancelling, near_a_tie, subnormal, huge, negative_zeros, not_finite };
constexpr const char *summand_names[] = {"similar",   "any exponent", "cancelling",     "near a tie",
                                         "subnormal", "huge",         "negative zeros", "not finite"};

/// About `count` values of the type `Real`, in a random order.
template <class Real> std::vector<double> random_summands(Random &random, Summands kind, size_t count) {
  using Limits = std::numeric_limits<Real>;
  constexpr int lowest = Limits::min_exponent - Limits::digits, highest = Limits::max_exponent - 1;
  const auto sign = [&] { return random.one_in(2) ? -1.0 : 1.0; };
  const auto draw = [&](int from, int to) -> double {
    const auto whole = static_cast<Real>(random.next() >> (64 - Limits::digits));
    return sign() * std::ldexp(whole, random.between(from, to) + 1 - Limits::digits);
  };
  std::vector<double> values;
  const auto add_pairs = [&](int from, int to) {
    while (values.size() < count) {
      const double value = draw(from, to);
      values.insert(values.end(), {value, -value});
    }
  };
  const auto add_each = [&](int from, int to) {
    while (values.size() < count) values.push_back(draw(from, to));
  };
  const int middle = random.between(lowest + 60, highest - 30);
  switch (kind) {
  case Summands::similar: add_each(middle, middle + 8); break;
  case Summands::any_exponent: add_each(lowest, random.between(lowest, highest)); break;
  case Summands::subnormal: add_each(lowest, Limits::min_exponent); break;
  case Summands::cancelling:
    for (int left = random.between(0, 3); left > 0; --left) values.push_back(draw(lowest, middle));
    add_pairs(lowest, highest);
    break;
  case Summands::near_a_tie: {
    // A double that is odd or even, half of its last place, and perhaps something far smaller to break the tie.
    const double leading = sign() * std::ldexp(1, middle), last_place = std::ldexp(leading, -52);
    values = {leading, random.between(0, 3) * last_place, sign() * last_place / 2};
    if (random.one_in(2)) values.push_back(sign() * std::ldexp(1, random.between(lowest, middle - 54)));
    add_pairs(lowest, highest);
    break;
  }
  case Summands::huge:
    for (int left = random.between(1, 4); left > 0; --left) values.push_back(draw(highest, highest));
    add_pairs(highest - 2, highest);
    break;
  case Summands::negative_zeros:
    values.assign(count, -0.0);
    if (random.one_in(2)) values.push_back(0.0);
    break;
  case Summands::not_finite:
    for (int left = random.between(1, 2); left > 0; --left) {
      values.push_back(std::copysign(random.one_in(4) ? std::nan("") : HUGE_VAL, sign()));
    }
    add_each(lowest, highest);
    break;
  }
  random.shuffle(values);
  return values;
}

} // namespace suite
