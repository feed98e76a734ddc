#include "graph.hpp"

#include "pattern.hpp"

namespace suite {

Graph::Graph(Stream stream, const std::function<void()> &enqueue, int mode) {
  cuda::capture_begin(stream, mode);
  enqueue();
  cuda::Handle recorded = nullptr;
  cuda::capture_end(stream, &recorded);
  cuda::graph_instantiate(&executable_, recorded, 0);
  cuda::graph_destroy(recorded);
}

Relay::Relay(Rank &rank, gpuwire_comm *comm, size_t words)
    : group(comm), rank_(rank), comm_(comm), words_(words), held_(rank.device, 8 * words),
      arrived_(rank.device, 8 * words), total_(rank.device, 8) {
  held_.fill_now(hash(rank.seed, rank.index));
  rank.device.copy_now(total_.data(), &expected_total_, 8);
  group.send(held_, rank.right);
  group.receive(arrived_, rank.left);
  group.commit_if(true);
  step(rank.stream);
  advance(1);
  EXPECT_OK(finish(rank.stream));
}

void Relay::step(Stream stream, bool overlapped) const {
  if (overlapped) {
    EXPECT_OK(gpuwire_start(group, stream));
    rank_.device.spin(0, stream);
    EXPECT_OK(gpuwire_join(group, stream));
  } else {
    EXPECT_OK(gpuwire_post(group, stream));
  }
  rank_.device.copy(held_.data(), arrived_.data() + 8, 8 * (words_ - 1), stream);
  rank_.device.copy(held_.data() + 8 * (words_ - 1), arrived_.data(), 8, stream);
  const uint8_t *term = rank_.index == 0 ? total_.data() : held_.data();
  EXPECT_OK(gpuwire_allreduce(comm_, term, total_.data(), 1, GPUWIRE_UINT64, GPUWIRE_SUM, stream));
}

uint64_t Relay::word_of(int rank, size_t index) const {
  const auto size = static_cast<uint64_t>(rank_.size);
  const auto first_holder = static_cast<int>((rank + size - steps_ % size) % size);
  return pattern_word(hash(rank_.seed, first_holder), (index + steps_) % words_);
}

void Relay::advance(int steps) {
  for (int step = 0; step < steps; ++step) {
    ++steps_;
    for (int rank = 1; rank < rank_.size; ++rank) expected_total_ += word_of(rank, 0);
  }
}

gpuwire_status Relay::finish(Stream stream) const {
  const gpuwire_status status = TRACED(gpuwire_wait_stream(comm_, stream));
  if (status != GPUWIRE_OK) return status;
  std::vector<uint64_t> found(words_ + 1);
  rank_.device.copy_now(found.data(), held_.data(), 8 * words_);
  rank_.device.copy_now(&found[words_], total_.data(), 8);
  for (size_t index = 0; index < words_; ++index) {
    if (found[index] != word_of(rank_.index, index)) fail(text("after OK, word ", index, " of step ", steps_, " is wrong"));
  }
  EXPECT(found[words_] == expected_total_, "after OK, the total of step ", steps_, " is wrong");
  return status;
}

void Relay::expect_guards() const {
  for (const Buffer *buffer : {&held_, &arrived_, &total_}) buffer->expect_guards();
}

} // namespace suite
