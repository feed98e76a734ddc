#include "reduction.hpp"

#include <cmath>
#include <cstring>
#include <limits>

namespace suite {
namespace {

/// Signed values have both signs and too many bits for a detour through floating point; unsigned ones have the top bit
/// set half of the time and wrap when summed; floating-point sums depend on their order.
template <class Value> Value input_value(uint64_t key, int rank, size_t index) {
  const uint64_t bits = scramble(key + golden_ratio * (index * max_ranks + rank));
  if constexpr (std::is_floating_point_v<Value>) {
    return static_cast<Value>(static_cast<double>(static_cast<int64_t>(bits)) * 1e-19 * (1 << (bits & 7)));
  } else if constexpr (std::is_signed_v<Value>) {
    return static_cast<Value>(bits) / max_ranks;
  } else {
    return bits;
  }
}

template <class Value> void expect_values(const uint8_t *bytes, const Reduction &reduction, uint64_t key, int ranks) {
  constexpr bool inexact = std::is_floating_point_v<Value>;
  using Wide = std::conditional_t<inexact, double, Value>;
  for (size_t index = 0; index < reduction.count; ++index) {
    Wide expected = 0, magnitude = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const Wide value = input_value<Value>(key, rank, index);
      if constexpr (inexact) magnitude += std::abs(value);
      if (rank == 0) expected = value;
      else if (reduction.op == GPUWIRE_SUM) expected += value;
      else expected = reduction.op == GPUWIRE_MIN ? std::min(expected, value) : std::max(expected, value);
    }
    Value found;
    std::memcpy(&found, bytes + index * sizeof found, sizeof found);
    bool right = found == expected;
    if constexpr (inexact) {
      const Wide rounding = magnitude * (ranks - 1) * std::numeric_limits<Value>::epsilon();
      if (reduction.op == GPUWIRE_SUM) right = std::abs(found - expected) <= rounding;
    }
    if (!right) fail(text(std::setprecision(17), "after OK, element ", index, " is ", found, " instead of ", expected));
  }
}

} // namespace

std::string Reduction::describe() const {
  constexpr const char *types[] = {"", "int32", "int64", "uint64", "float32", "float64"};
  constexpr const char *ops[] = {"", "sum", "min", "max"};
  return text("the ", ops[op], " of ", count, " ", types[type], in_place ? " in place" : "", " in ",
              on_host ? "host" : name_of(kind), " memory");
}

Reducer::Reducer(Rank &rank, gpuwire_comm *comm, Reduction reduction)
    : rank_(rank), comm_(comm), reduction_(reduction), device_(reduction.on_host ? cpu_ : rank.device),
      in_(device_, reduction.bytes(), reduction.kind),
      out_(device_, reduction.in_place ? 0 : reduction.bytes(), reduction.kind) {}

std::vector<uint8_t> Reducer::contribution(int round) const {
  std::vector<uint8_t> bytes(reduction_.bytes());
  const uint64_t key = hash(rank_.seed, round);
  with_type(reduction_.type, [&](auto value) {
    for (size_t index = 0; index < reduction_.count; ++index) {
      value = input_value<decltype(value)>(key, rank_.index, index);
      std::memcpy(&bytes[index * sizeof value], &value, sizeof value);
    }
  });
  return bytes;
}

std::vector<uint8_t> Reducer::read(const Buffer &buffer) const {
  std::vector<uint8_t> bytes(buffer.size());
  device_.copy_now(bytes.data(), buffer.data(), bytes.size());
  buffer.expect_guards();
  return bytes;
}

void Reducer::prepare(int round) { prepare_with(contribution(round).data()); }

void Reducer::prepare_with(const void *input) {
  out_.fill(Buffer::untouched, device_.side_stream);
  device_.copy_now(in_.data(), input, in_.size());
}

gpuwire_status Reducer::post(Stream stream) const {
  const Reduction &what = reduction_;
  if (what.on_host) {
    return TRACED(gpuwire_allreduce_host(comm_, in_.data(), output().data(), what.count, what.type, what.op));
  }
  return TRACED(gpuwire_allreduce(comm_, in_.data(), output().data(), what.count, what.type, what.op, stream));
}

uint64_t Reducer::expect_result(int round) const {
  const During during(reduction_.describe(), ", round ", round);
  const std::vector<uint8_t> result = read(output());
  with_type(reduction_.type, [&](auto value) {
    expect_values<decltype(value)>(result.data(), reduction_, hash(rank_.seed, round), rank_.size);
  });
  if (!reduction_.in_place) EXPECT(read(in_) == contribution(round), "the input was changed");
  return hash_bytes(result.data(), result.size());
}

gpuwire_status Reducer::post_and_wait() const {
  const gpuwire_status status = post(rank_.stream);
  return status == GPUWIRE_OK && !reduction_.on_host ? TRACED(gpuwire_wait_stream(comm_, rank_.stream)) : status;
}

gpuwire_status Reducer::attempt(int round) {
  prepare(round);
  const gpuwire_status status = post_and_wait();
  if (status == GPUWIRE_OK) expect_result(round);
  return status;
}

} // namespace suite
