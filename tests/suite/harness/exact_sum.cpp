#include "exact_sum.hpp"

#include "summands.hpp"

namespace suite {

Summer::Summer(Rank &rank, gpuwire_comm *comm, ExactSum sum)
    : Operation(rank, comm, sum.on_host), what_(sum), in_(device_, what_.capacity * element_bytes(), what_.kind),
      sum_(device_, sizeof(double), what_.kind) {}

std::vector<double> Summer::all_values(int round) const {
  Random random(hash(rank_.seed, round));
  return random_summands<float>(random, Summands::similar, what_.capacity * rank_.size);
}

void Summer::prepare(int round) {
  prepare_with(all_values(round).data() + what_.capacity * rank_.index, what_.capacity);
}

void Summer::prepare_with(const double *values, size_t count) {
  EXPECT(count <= what_.capacity, "the case has more elements than it made room for");
  given_.resize(count * element_bytes());
  for (size_t index = 0; index < count; ++index) {
    if (what_.type == GPUWIRE_FLOAT64) {
      std::memcpy(&given_[8 * index], values + index, 8);
    } else {
      const auto narrow = static_cast<float>(values[index]);
      std::memcpy(&given_[4 * index], &narrow, 4);
    }
  }
  device_.copy_now(input(), given_.data(), given_.size());
  sum_.fill(Buffer::untouched, stream_);
}

gpuwire_status Summer::post() {
  const size_t count = given_.size() / element_bytes();
  const void *in = count > 0 ? input() : nullptr;
  auto *sum = reinterpret_cast<double *>(sum_.data());
  return on_host_ ? TRACED(gpuwire_sum_exact_host(comm_, in, count, what_.type, sum))
                  : TRACED(gpuwire_sum_exact(comm_, in, count, what_.type, sum, stream_));
}

uint64_t Summer::expect_sum(const TrueSum &sum) const {
  double found = 0;
  device_.copy_now(&found, sum_.data(), sizeof found);
  EXPECT(sum.rounds_to(found), "after OK, the sum is ", std::hexfloat, found, ", which is not the nearest double");
  std::vector<uint8_t> now_there(given_.size());
  device_.copy_now(now_there.data(), input(), now_there.size());
  EXPECT(now_there == given_, "the input was changed");
  expect_guards();
  return bits_of(found);
}

void Summer::expect_guards() const {
  in_.expect_guards();
  sum_.expect_guards();
}

} // namespace suite
