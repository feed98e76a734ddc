// Takes the flagged kernel's sequence numbers once round their 32 bits, which would take a GPU hours.
#include <cstdio>

#include "cuda/keywords.hpp"

namespace {

constexpr Dimension threadIdx{0}, blockIdx{0}, blockDim{1}, gridDim{1};

}  // namespace

#define __shared__ static
#define __syncthreads() static_cast<void>(0)
#define __nanosleep(nanoseconds) static_cast<void>(0)

#include "flagged_exchange.cuh"

namespace {

constexpr u32 frame_units = 8, long_units = frame_units - 1;

// A rank that is its own peer. It has failed from the start, so a receive of what is not there gives up.
struct Loop {
  InboxHead head{};
  Wide area[2 * frame_units]{};
  Counters counters{};
  Progress progress{0, 0, 0, 1, 0, 0, 0};
  u64 out[long_units]{}, in[long_units]{};

  void run(u64 sequence, u32 sent_units, u32 received_units) {
    Link &link = head.links[0];
    link = {sequence - 1, sequence - 1, sequence - 1, &link.taken, area, area, nullptr, nullptr};
    const auto message = [](u64 *data, u32 units) {
      return FlaggedMessage{reinterpret_cast<u64>(data), units * UNIT_BYTES, 0, 1, 0, 0, 0, 0, 0, 0};
    };
    const FlaggedMessage messages[] = {message(out, sent_units), message(in, received_units)};
    InlineTable table{};
    std::memcpy(table.words + 2 * sizeof(Frame) / 8, messages, sizeof messages);
    const Status status{&counters, &progress, 1, 0};
    gpuwire_flagged_exchange({&head, nullptr, status, 0, INLINE_TABLE_WORDS, 1, frame_units, SENDS | RECEIVES, {1, 1}, {1, 1}, {1, 1}},
                             table);
  }
};

}  // namespace

int main() {
  constexpr u64 wrap = u64{1} << 32, first = 3, leap = (1 << 20) + FRAMES_BETWEEN_SCRUBS;
  Loop loop;
  loop.out[long_units - 1] = 77;
  loop.run(first, long_units, long_units);
  if (loop.in[long_units - 1] != 77) return std::puts("a long frame did not arrive"), 1;

  for (u64 sequence = leap; sequence < wrap; sequence += leap) {
    loop.out[0] = sequence;
    loop.run(sequence, 1, 1);
    if (loop.in[0] != sequence) return std::puts("a short frame did not arrive"), 1;
  }

  // The end of this frame has yet to be sent, and its number has the same low half as that of the first.
  loop.in[long_units - 1] = 0;
  loop.out[0] = 5;
  loop.run(wrap + first, long_units - 1, long_units - 1);
  if (loop.in[0] != 5) return std::puts("a frame did not arrive after the wrap"), 1;
  loop.run(wrap + first, long_units - 1, long_units);
  if (loop.in[long_units - 1] != 0) return std::puts("a word of the first frame passed for fresh"), 1;
}
