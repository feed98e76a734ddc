#include "state.hpp"

#include <cstring>

#include "example.h"
#include "scramble.h"

namespace bench {
namespace loop_kernels {

constexpr int64_t field_words = (field_edge + 2) * field_edge;  // with a halo row at each end

// As separate allocations would be aligned.
constexpr int64_t alignment = 256 / sizeof(Word);

// Where the scalars are, after the two fields. A reduction's term and total are not those of the one before it,
// since NVSHMEM may write a total before its rank has entered the reduction.
constexpr int64_t digest_at = 0, scalar_words = 5 * alignment;
constexpr int64_t term_at(int which) { return (1 + which) * alignment; }
constexpr int64_t total_at(int which) { return (3 + which) * alignment; }

HOST_DEVICE inline double as_double(Word bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

HOST_DEVICE inline Word as_word(double value) {
  Word bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// Doubles from 1 to 2, that depend on the rank and the place.
struct Reset {
  Word *data;
  Word seed;

  HOST_DEVICE void operator()(int64_t i) const { data[i] = scramble(seed + i) >> 12 | as_word(1); }
};

// Rows wrap round, so that every cell has four neighbours.
struct Sweep {
  const Word *from;
  Word *to;

  HOST_DEVICE void operator()(int64_t index) const {
    const unsigned cell = unsigned(index) + field_edge, row = cell / field_edge * field_edge;
    const unsigned left = row + (cell - 1) % field_edge, right = row + (cell + 1) % field_edge;
    const double across = as_double(from[left]) + as_double(from[right]);
    const double along = as_double(from[cell - field_edge]) + as_double(from[cell + field_edge]);
    to[cell] = as_word(0.25 * (across + along));
  }
};

// Terms are whole numbers of 40 bits, so that up to 8,192 of them give the same sum in any order. The digest never
// forgets a wrong total.
struct PrepareReduction {
  const Word *field, *last_total;
  Word *digest, *term;

  HOST_DEVICE void operator()(int64_t) const {
    const Word next = scramble(*digest ^ *last_total) + field[0] + field[field_words - 1];
    *digest = next;
    *term = as_word(double(scramble(next) >> 24));
  }
};

struct Compare {
  const Word *ours, *theirs;
  int *differ;

  HOST_DEVICE void operator()(int64_t i) const {
    if (ours[i] != theirs[i]) *differ = 1;
  }
};

constexpr int64_t longest_message = (32 << 10) / sizeof(Word);
constexpr int64_t send_window = 2 * longest_message;

// Both ends of the range come first, and then sizes spread evenly over it.
int64_t message_words(int step) {
  return step == 0 ? 1 : step == 1 ? longest_message : 1 + int64_t(scramble(step) % longest_message);
}

int64_t slot_words(int step) { return (message_words(step) / alignment + 1) * alignment; }
int neighbours(int ranks) { return ranks > 2 ? 2 : 1; }

int64_t words_of(const Loop &loop, int ranks) {
  if (loop.kind != LoopKind::vary) return 2 * field_words + scalar_words;
  int64_t words = send_window;
  for (int step = 0; step < loop.steps; ++step) words += slot_words(step);
  return neighbours(ranks) * words;
}

// A shift of the whole ring: direction 0 sends to the rank before and receives from the one after, and 1 the reverse.
Transfer shift(const Rig &rig, int direction, Word *sent, Word *received, int64_t words) {
  const int before = (rig.rank + rig.ranks - 1) % rig.ranks, after = (rig.rank + 1) % rig.ranks;
  return {Region::line(sent, words), Region::line(received, words), direction == 0 ? before : after,
          direction == 0 ? after : before};
}

}  // namespace loop_kernels

std::optional<Loop> parse_loop(const std::string &name, int steps) {
  if (name == "halo") return Loop{name, LoopKind::halo, steps};
  if (name == "cg") return Loop{name, LoopKind::cg, steps};
  if (name == "vary") return Loop{name, LoopKind::vary, steps};
  return {};
}

LoopState::LoopState(const Rig &rig, const Loop &loop, FrameMemory memory)
    : rig_(rig),
      words_(loop_kernels::words_of(loop, rig.ranks)),
      data_(static_cast<Word *>(memory.allocate(words_ * sizeof(Word))), memory.release) {
  if (!data_) fail(loop.name.c_str(), "out of memory");
  if (loop.kind == LoopKind::vary) {
    lay_out_messages(loop.steps);
  } else {
    lay_out_halos();
  }
}

Word *LoopState::field_at(int field) const { return data_.get() + field * loop_kernels::field_words; }

void LoopState::lay_out_halos() {
  for (int field = 0; field < 2; ++field) {
    const auto row = [&](int index) { return field_at(field) + index * field_edge; };
    halos_[field] = {loop_kernels::shift(rig_, 0, row(1), row(field_edge + 1), field_edge),
                     loop_kernels::shift(rig_, 1, row(field_edge), row(0), field_edge)};
  }
}

void LoopState::lay_out_messages(int steps) {
  using namespace loop_kernels;
  const int directions = neighbours(rig_.ranks);
  Word *received = data_.get() + directions * send_window;
  messages_.resize(steps);
  for (int step = 0; step < steps; ++step) {
    for (int direction = 0; direction < directions; ++direction) {
      Word *sent = data_.get() + direction * send_window + step * alignment % longest_message;
      messages_[step].push_back(shift(rig_, direction, sent, received, message_words(step)));
      received += loop_kernels::slot_words(step);
    }
  }
}

Reduction LoopState::reduction(int which) const {
  return {reinterpret_cast<const double *>(scalars() + loop_kernels::term_at(which)),
          reinterpret_cast<double *>(scalars() + loop_kernels::total_at(which))};
}

void LoopState::reset() const {
  backend::for_each(words_, rig_.stream, loop_kernels::Reset{data_.get(), scramble(rig_.rank)});
}

void LoopState::sweep_into(int field) const {
  backend::for_each(field_edge * field_edge, rig_.stream, loop_kernels::Sweep{field_at(1 - field), field_at(field)});
}

void LoopState::prepare_reduction(int which, int field) const {
  using namespace loop_kernels;
  Word *at = scalars();
  backend::for_each(1, rig_.stream,
                    PrepareReduction{field_at(field), at + total_at(1 - which), at + digest_at, at + term_at(which)});
}

bool LoopState::equals(const LoopState &other) const {
  const backend::Array<int> differ(std::vector<int>{0}, rig_.stream);
  backend::for_each(words_, rig_.stream, loop_kernels::Compare{data_.get(), other.data_.get(), differ.data()});
  return differ.download(rig_.stream)[0] == 0;
}

}  // namespace bench
