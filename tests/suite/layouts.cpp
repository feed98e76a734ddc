// A short run for compute-sanitizer. Each message has an allocation of its own and ends where that does, so that an
// access of one byte too many is caught.
#include "harness/exchange.hpp"
#include "parts.hpp"

namespace suite {
namespace {

void awkward_layouts(Rank &rank) {
  Random random(rank.seed);
  for (int dims = 0; dims <= GPUWIRE_MAX_DIMS; ++dims) {
    const During during(dims, " dimensions");
    Exchange exchange(rank, rank.comm(), Kind::plain, Exchange::Placement::at_ends);
    const auto add_pair = [&](size_t element_bytes, int64_t most_elements) {
      std::vector<int64_t> extents = random_extents(random, dims, most_elements);
      exchange.send(rank.right, 0, random_strides(random, element_bytes, extents));
      random.shuffle(extents);
      exchange.receive(rank.left, 0, random_strides(random, element_bytes, extents));
    };
    for (size_t element_bytes = 1; element_bytes <= 24; ++element_bytes) add_pair(element_bytes, 600);
    for (const size_t element_bytes : {4096, 4099}) add_pair(element_bytes, 12);
    if (dims < 2) add_pair(2 * MiB + 3, 2);
    exchange.run(dims % 2 == 1, 1);
  }
}

} // namespace

void plan_layouts(Plan &plan) {
  plan.add("layouts/one-rank", awkward_layouts).with_ranks(1).lasting(300);
  plan.add("layouts/two-ranks", awkward_layouts).with_ranks(2).lasting(300);
}

} // namespace suite
