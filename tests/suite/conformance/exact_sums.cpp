// Exact sums, judged by rational arithmetic.
#include "../harness/exact_sum.hpp"
#include "../harness/floating_point_mode.hpp"
#include "../harness/summands.hpp"
#include "../parts.hpp"

#include <cfloat>

namespace suite {
namespace {

/// Cuts the values at random points, at which a rank often gets none. Returns the result's bits.
uint64_t sum_in_shares(Rank &rank, Summer &summer, Random &random, const std::vector<double> &values,
                       const TrueSum &sum, Mode mode = Mode::usual) {
  std::vector<size_t> cuts = {0, values.size()};
  while (cuts.size() <= static_cast<size_t>(rank.size)) {
    cuts.push_back(random.one_in(3) ? cuts[random.below(cuts.size())] : random.below(values.size() + 1));
  }
  std::sort(cuts.begin(), cuts.end());
  summer.prepare_with(values.data() + cuts[rank.index], cuts[rank.index + 1] - cuts[rank.index]);
  expect_ok_in_mode(mode, [&] { return summer.post_and_wait(); });
  return summer.expect_sum(sum);
}

std::vector<double> summands_of(int32_t type, Random &random, Summands kind, size_t count) {
  return type == GPUWIRE_FLOAT32 ? random_summands<float>(random, kind, count)
                                 : random_summands<double>(random, kind, count);
}

// The answers are known, so these judge the judge too.
void edges(Rank &rank, bool on_host) {
  constexpr double tiny = DBL_TRUE_MIN, half = DBL_EPSILON / 2, inf = HUGE_VAL, half_of_last = 0x1p970;
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const std::pair<std::vector<double>, double> sums[] = {
      {{}, 0.0},
      {{-0.0}, -0.0},
      {{-0.0, -0.0, -0.0}, -0.0},
      {{-0.0, 0.0}, 0.0},
      {{-1, 1, -0.0}, 0.0},
      {{-DBL_MAX, DBL_MAX}, 0.0},
      {{1, half}, 1},
      {{1, half, tiny}, 1 + DBL_EPSILON},
      {{-1, -half, -tiny}, -1 - DBL_EPSILON},
      {{1 + DBL_EPSILON, half}, 1 + 2 * DBL_EPSILON},
      {{1 + DBL_EPSILON, half, -tiny}, 1 + DBL_EPSILON},
      {{1, -half / 2}, 1},
      {{1, -half / 2, -tiny}, 1 - half},
      {{DBL_MIN, -tiny}, DBL_MIN - tiny},
      {{2 * DBL_MIN, 3 * tiny}, 2 * DBL_MIN + 4 * tiny},
      {{DBL_MAX, DBL_MAX, DBL_MAX, -tiny, -DBL_MAX, -DBL_MAX, -DBL_MAX}, -tiny},
      {{DBL_MAX, half_of_last, -tiny}, DBL_MAX},
      {{DBL_MAX, half_of_last}, inf},
      {{-DBL_MAX, -DBL_MAX}, -inf},
      {{inf, -DBL_MAX, -DBL_MAX}, inf},
      {{-inf, -inf, 1}, -inf},
      {{inf, -inf}, nan},
      {{-nan, inf, 1}, nan},
      {{1, 2}, 3},
  };
  Random random(rank.seed);
  Summer summer(rank, rank.comm(), {8, on_host});
  for (size_t number = 0; number < std::size(sums); ++number) {
    const During during("sum ", number);
    const auto &[values, expected] = sums[number];
    const TrueSum sum(values);
    EXPECT_EQUAL(sum_in_shares(rank, summer, random, values, sum), bits_of(expected));
    for (const double wrong : {std::nextafter(expected, inf), std::nextafter(expected, -inf), -expected}) {
      EXPECT(std::isnan(wrong) || bits_of(wrong) == bits_of(expected) || !sum.rounds_to(wrong),
             "the rational check lets ", std::hexfloat, wrong, " pass");
    }
  }
}

void random_sums(Rank &rank, bool on_host) {
  constexpr Mode modes[] = {Mode::usual, Mode::flush_to_zero, Mode::upward,
                            Mode::traps, Mode::downward, Mode::toward_zero};
  constexpr int bits = 13;
  Random random(rank.seed);
  for (const int32_t type : {GPUWIRE_FLOAT64, GPUWIRE_FLOAT32}) {
    const Kind memory = all_kinds[random.below(std::size(all_kinds))];
    Summer summer(rank, rank.comm(), {(1 << bits) + 8, on_host, type, memory});
    for (int round = 0; round < rank.options.rounds(120, 30, 12); ++round) {
      for (size_t kind = 0; kind < std::size(summand_names); ++kind) {
        const During during(summand_names[kind], " values of type ", type, ", round ", round);
        const Mode mode = modes[round % std::size(modes)];
        const auto values = summands_of(type, random, static_cast<Summands>(kind), random.size_up_to_bits(bits));
        sum_in_shares(rank, summer, random, values, TrueSum(values), has_mode(mode) ? mode : Mode::usual);
      }
    }
  }
}

// On a GPU they fill every block, and on the host they take several passes.
void many_elements(Rank &rank, bool on_host) {
  const size_t count = rank.options.quick ? 280001 : 5000001;
  Random random(rank.seed);
  for (const int32_t type : {GPUWIRE_FLOAT64, GPUWIRE_FLOAT32}) {
    if (rank.options.quick && (type == GPUWIRE_FLOAT32) != on_host) continue;
    Summer summer(rank, rank.comm(), {count + 8, on_host, type});
    const Summands kind = type == GPUWIRE_FLOAT64 ? Summands::near_a_tie : Summands::similar;
    const std::vector<double> values = summands_of(type, random, kind, count);
    const TrueSum sum(values);
    const uint64_t bits = sum_in_shares(rank, summer, random, values, sum);
    summer.prepare_with(values.data(), rank.index == rank.size - 1 ? values.size() : 0);
    EXPECT_OK(summer.post_and_wait());
    EXPECT(summer.expect_sum(sum) == bits, "the bits depend on how the elements are shared out");
  }
}

// They share the device's one wide sum.
void several_queued(Rank &rank) {
  std::deque<Summer> summers;
  for (int number = 0; number < 5; ++number) summers.emplace_back(rank, rank.comm(), ExactSum{100}).prepare(number);
  for (Summer &summer : summers) EXPECT_OK(summer.post());
  EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
  for (int number = 0; number < 5; ++number) summers[number].expect_result(number);
}

// An earlier post is held up by this rank's own stream, which is no failure.
void nan_after_busy(Rank &rank) {
  const Comm alone = rank.create_alone(rank.creation().config);
  Summer earlier(rank, alone, {1});
  earlier.run();
  EXPECT_OK(gpuwire_set_timeout(alone, 0.05));
  rank.device.hold(rank.stream);
  EXPECT_OK(earlier.post());
  double in = 1, sum = 2, value = 3;
  int64_t location = 4;
  EXPECT_STATUS(gpuwire_sum_exact_host(alone, &in, 1, GPUWIRE_FLOAT64, &sum), GPUWIRE_ERR_BUSY);
  EXPECT_STATUS(gpuwire_allreduce_location_host(alone, &value, &location, GPUWIRE_MIN), GPUWIRE_ERR_BUSY);
  EXPECT(std::isnan(sum), "BUSY left a sum of ", sum);
  EXPECT(value == 3 && location == 4, "BUSY spoilt what the next call needs");
  EXPECT_OK(gpuwire_set_timeout(alone, rank.patience()));
  rank.device.release();
  EXPECT_OK(gpuwire_sum_exact_host(alone, &in, 1, GPUWIRE_FLOAT64, &sum));
  EXPECT_EQUAL(sum, in);
}

} // namespace

void plan_exact_sums(Plan &plan) {
  const auto add = [&](const std::string &name, void (*body)(Rank &, bool)) {
    plan.add("exact-sum/" + name, [body](Rank &rank) { body(rank, false); });
    plan.add("exact-sum/" + name + "/host-memory", [body](Rank &rank) { body(rank, true); });
  };
  add("edges", edges);
  add("random", random_sums);
  add("many-elements", many_elements);
  plan.add("exact-sum/queued", several_queued);
  plan.add("exact-sum/on-1-ranks", [](Rank &rank) { edges(rank, false); }).with_ranks(1);
  if (plan.options.setup.gpu()) plan.add("exact-sum/nan-after-busy", nan_after_busy).with_ranks(1);
}

} // namespace suite
