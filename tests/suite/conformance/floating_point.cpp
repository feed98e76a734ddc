// The exact bits of floating-point reductions, against a model of recursive doubling.
#include "../harness/floating_point_mode.hpp"
#include "../harness/reduction.hpp"
#include "../parts.hpp"

#include <cmath>
#include <cstring>
#include <limits>

namespace suite {
namespace {

/// Up to this size, the bits are the same on every transport.
constexpr size_t exact_bytes = 4 * KiB;

enum class Inputs { zeros, nans, rounding };

template <class Real> Real real_input(Inputs inputs, uint64_t key, int rank, size_t index) {
  using Limits = std::numeric_limits<Real>;
  const uint64_t bits = hash(key, rank, index);
  const Real sign = bits & 1 ? -1 : 1;
  const Real fraction = 1 + static_cast<Real>(bits >> 11) * static_cast<Real>(0x1p-53);
  switch (inputs) {
  // The elements go through every way of giving the ranks a sign.
  case Inputs::zeros: return index >> rank % 8 & 1 ? -Real{0} : Real{0};
  case Inputs::nans: {
    const Real extremes[] = {Limits::quiet_NaN(), Limits::infinity(), Limits::max(), fraction, fraction};
    return std::copysign(extremes[(bits >> 1) % std::size(extremes)], sign);
  }
  case Inputs::rounding: break;
  }
  // In turn: sums that round, normal numbers whose sums may be subnormal, and subnormal numbers.
  const Real scales[] = {static_cast<Real>(1 << (bits >> 1 & 7)), Limits::min(), Limits::min() / 16};
  return sign * fraction * scales[index % std::size(scales)];
}

template <class Real> Real combine_reals(int32_t op, Real a, Real b) {
  if (op == GPUWIRE_SUM || std::isnan(a) || std::isnan(b)) return a + b;
  const bool a_is_lower = a < b || (a == b && std::signbit(a));
  return a_is_lower == (op == GPUWIRE_MIN) ? a : b;
}

/// Ranks beyond the largest power of two are folded in first. Then neighbours combine, at doubling distances.
template <class Real> Real by_recursive_doubling(int32_t op, std::vector<Real> values) {
  size_t core = 1;
  while (2 * core <= values.size()) core *= 2;
  for (size_t extra = core; extra < values.size(); ++extra) {
    values[extra - core] = combine_reals(op, values[extra - core], values[extra]);
  }
  for (size_t distance = 1; distance < core; distance *= 2) {
    for (size_t low = 0; low < core; low += 2 * distance) {
      values[low] = combine_reals(op, values[low], values[low + distance]);
    }
  }
  return values[0];
}

/// With a pause between post and wait, a thread of the library's may do the arithmetic instead of the caller's.
void reduce_in_mode(Rank &rank, const Reducer &reducer, Mode mode, bool pauses) {
  gpuwire_comm *comm = rank.comm();
  expect_ok_in_mode(mode, [&] {
    const gpuwire_status status = reducer.post(rank.stream);
    if (pauses) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    return status == GPUWIRE_OK ? TRACED(gpuwire_wait_stream(comm, rank.stream)) : status;
  });
}

template <class Real> void expect_exact(Rank &rank, const Reduction &reduction, Inputs inputs, Mode mode) {
  const During during(reduction.describe());
  std::vector<Real> own(reduction.count), expected(reduction.count), column(rank.size);
  for (size_t index = 0; index < reduction.count; ++index) {
    for (int other = 0; other < rank.size; ++other) column[other] = real_input<Real>(inputs, rank.seed, other, index);
    own[index] = column[rank.index];
    expected[index] = by_recursive_doubling(reduction.op, column);
  }
  Reducer reducer(rank, rank.comm(), reduction);
  for (const bool pauses : {false, rank.index % 2 == 0}) {
    reducer.prepare_with(own.data());
    reduce_in_mode(rank, reducer, mode, pauses);
    const std::vector<uint8_t> result = TRACED(reducer.read(reducer.output()));
    for (size_t index = 0; index < reduction.count; ++index) {
      Real found;
      std::memcpy(&found, &result[index * sizeof found], sizeof found);
      // Which NaN comes out is left open, as long as all ranks get the same.
      if (std::isnan(expected[index]) ? std::isnan(found) : !std::memcmp(&found, &expected[index], sizeof found)) {
        continue;
      }
      fail(text(std::hexfloat, "after OK, element ", index, " is ", found, " instead of ", expected[index]));
    }
    EXPECT(rank.same_everywhere(hash_bytes(result.data(), result.size())), "the ranks' bits differ");
  }
}

void exact_bits(Rank &rank, Inputs inputs, const std::vector<int32_t> &ops, Mode mode) {
  if (!has_mode(mode)) throw Skip{"this CPU has no such mode"};

  std::vector<size_t> sizes = {24, exact_bytes};
  // Larger reductions over NCCL are NCCL's own.
  if (!rank.setup.nccl()) sizes.push_back(rank.device.scaled(256 * KiB));
  for (const size_t bytes : sizes) {
    for (const int32_t op : ops) {
      // Between hosts a large sum takes the order of the hosts.
      if (op == GPUWIRE_SUM && bytes > exact_bytes && rank.setup.several_hosts()) continue;
      for (const bool on_host : {false, true}) {
        expect_exact<float>(rank, {bytes / sizeof(float), GPUWIRE_FLOAT32, op, on_host}, inputs, mode);
        expect_exact<double>(rank, {bytes / sizeof(double), GPUWIRE_FLOAT64, op, on_host}, inputs, mode);
      }
    }
  }
}

} // namespace

void plan_floating_point(Plan &plan) {
  const auto add = [&](const std::string &name, Inputs inputs, const std::vector<int32_t> &ops, Mode mode) -> Case & {
    return plan.add("floating-point/" + name, [=](Rank &rank) { exact_bits(rank, inputs, ops, mode); });
  };
  const std::vector<int32_t> sum = {GPUWIRE_SUM}, all = {GPUWIRE_SUM, GPUWIRE_MIN, GPUWIRE_MAX};
  add("signed-zeros", Inputs::zeros, all, Mode::usual);
  add("nan-wins", Inputs::nans, all, Mode::usual);
  add("traps", Inputs::nans, all, Mode::traps);
  add("flush-to-zero", Inputs::rounding, all, Mode::flush_to_zero);
  add("rounding/upward", Inputs::rounding, sum, Mode::upward);
  add("rounding/downward", Inputs::rounding, sum, Mode::downward);
  add("rounding/toward-zero", Inputs::rounding, sum, Mode::toward_zero);
  // On a GPU, more ranks than usual would mean starting more processes.
  const int most = plan.options.setup.host() ? 7 : plan.options.ranks;
  for (int ranks = 2; ranks <= most; ++ranks) {
    add(text("order/on-", ranks, "-ranks"), Inputs::rounding, sum, Mode::usual).with_ranks(ranks);
  }
}

} // namespace suite
