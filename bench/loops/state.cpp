#include "state.hpp"

#include <algorithm>
#include <cstring>
#include <random>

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

struct Gather {
  const Word *__restrict__ mesh;
  const int32_t *__restrict__ cells;
  Word *__restrict__ packed;

  HOST_DEVICE void operator()(int64_t i) const { packed[i] = mesh[cells[i]]; }
};

struct Scatter {
  const Word *__restrict__ packed;
  const int32_t *__restrict__ cells;
  Word *__restrict__ mesh;

  HOST_DEVICE void operator()(int64_t i) const { mesh[cells[i]] = packed[i]; }
};

// The two sets are disjoint, and spread over the whole mesh. Cells are sent in ascending order.
std::vector<int32_t> cells_sent(int set) {
  constexpr int64_t spacing = mesh_cells / halo_cells;
  std::vector<int32_t> cells(halo_cells);
  for (int64_t i = 0; i < halo_cells; ++i) {
    cells[i] = int32_t(i * spacing + set * spacing / 2 + scramble(2 * i + set) % (spacing / 2));
  }
  return cells;
}

// The neighbour numbers its cells in its own way.
std::vector<int32_t> cells_received(int set) {
  std::vector<int32_t> cells = cells_sent(set);
  std::shuffle(cells.begin(), cells.end(), std::minstd_rand(set + 1));
  return cells;
}

constexpr int64_t buffer_words = particle_capacity * particle_words;
constexpr int64_t moved_words = mean_particles * 3 / 2 * particle_words;  // no more ever leave

// The particles and the digests never forget a wrong word or count, even one that a later message overwrites.
struct MoveParticles {
  const Word *__restrict__ arrived;
  Word *__restrict__ leaving;
  Word *counts, *digests;
  int directions;

  HOST_DEVICE void move(int direction, int64_t word) const {
    const int64_t at = direction * buffer_words + word;
    leaving[at] = (leaving[at] << 1 | leaving[at] >> 63) + arrived[at];
  }

  HOST_DEVICE void count(int direction) const {
    digests[direction] = scramble(digests[direction] ^ counts[directions + direction]);
    counts[direction] = mean_particles / 2 + digests[direction] % (mean_particles + 1);
  }

  HOST_DEVICE void operator()(int64_t index) const {
    move(int(index / moved_words), index % moved_words);
    if (index < directions) count(int(index));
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
  if (loop.has_fields()) return 2 * field_words + scalar_words;
  if (loop.kind == LoopKind::indexed) return mesh_cells;
  if (loop.kind == LoopKind::migrate) return 2 * neighbours(ranks) * buffer_words + 2 * alignment;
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
  const int replayed_steps = (steps + graph_steps - 1) / graph_steps * graph_steps;
  if (name == "halo-graph") return Loop{name, LoopKind::halo, replayed_steps, /* in graph */ true};
  if (name == "cg-graph") return Loop{name, LoopKind::cg, replayed_steps, /* in graph */ true};
  if (name == "vary") return Loop{name, LoopKind::vary, steps};
  if (name == "indexed") return Loop{name, LoopKind::indexed, steps};
  if (name == "migrate") return Loop{name, LoopKind::migrate, steps};
  return {};
}

LoopState::LoopState(const Rig &rig, const Loop &loop, FrameMemory memory)
    : rig_(rig),
      words_(loop_kernels::words_of(loop, rig.ranks)),
      data_(static_cast<Word *>(memory.allocate(words_ * sizeof(Word))), memory.release) {
  if (!data_) fail(loop.name.c_str(), "out of memory");
  if (loop.has_fields()) lay_out_halos();
  if (loop.kind == LoopKind::vary) lay_out_messages(loop.steps);
  if (loop.kind == LoopKind::indexed) lay_out_mesh();
  if (loop.kind == LoopKind::migrate) lay_out_particles();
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

void LoopState::lay_out_mesh() {
  using namespace loop_kernels;
  for (int set = 0; set < 2; ++set) {
    sent_cells_[set].emplace(cells_sent(set), rig_.stream);
    received_cells_[set].emplace(cells_received(set), rig_.stream);
  }
  Word *packed = packed_.emplace(2 * halo_cells).data();
  const int64_t share = halo_cells / neighbours(rig_.ranks);
  for (int direction = 0; direction < neighbours(rig_.ranks); ++direction) {
    Word *sent = packed + direction * share;
    packed_halos_.push_back(shift(rig_, direction, sent, sent + halo_cells, share));
  }
}

void LoopState::lay_out_particles() {
  using namespace loop_kernels;
  const int directions = neighbours(rig_.ranks);
  for (int direction = 0; direction < directions; ++direction) {
    Word *leaving = data_.get() + direction * buffer_words;
    Word *count = data_.get() + 2 * directions * buffer_words + direction;
    particles_.push_back(shift(rig_, direction, leaving, leaving + directions * buffer_words, buffer_words));
    counts_.push_back(shift(rig_, direction, count, count + directions, 1));
  }
}

std::vector<IndexedHalo> LoopState::indexed_halos(int set) const {
  const std::vector<int32_t> sent = loop_kernels::cells_sent(1 - set), received = loop_kernels::cells_received(set);
  std::vector<IndexedHalo> halos;
  const int32_t *from = sent.data(), *into = received.data();
  for (const Transfer &packed : packed_halos_) {
    const unsigned share = packed.sent.words();
    halos.push_back({{from, from + share}, {into, into + share}, packed.to_rank, packed.from_rank});
    from += share;
    into += share;
  }
  return halos;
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

void LoopState::gather(int set) const {
  const loop_kernels::Gather kernel{mesh(), sent_cells_[1 - set]->data(), packed_->data()};
  backend::for_each(halo_cells, rig_.stream, kernel);
}

void LoopState::scatter(int set) const {
  const loop_kernels::Scatter kernel{packed_->data() + halo_cells, received_cells_[set]->data(), mesh()};
  backend::for_each(halo_cells, rig_.stream, kernel);
}

void LoopState::move_particles() const {
  using namespace loop_kernels;
  const int directions = neighbours(rig_.ranks);
  Word *first_count = counts_[0].sent.data;
  const MoveParticles kernel{particles_[0].received.data, particles_[0].sent.data, first_count,
                             first_count + alignment, directions};
#ifdef __CUDACC__
  backend::for_each(directions * moved_words, rig_.stream, kernel);
#else
  // These loops vectorise. Word by word, the kernel would take longer than the exchange that is to be timed.
  for (int direction = 0; direction < directions; ++direction) {
    for (int64_t word = 0; word < moved_words; ++word) kernel.move(direction, word);
    kernel.count(direction);
  }
#endif
}

bool LoopState::equals(const LoopState &other) const {
  const backend::Array<int> differ(std::vector<int>{0}, rig_.stream);
  backend::for_each(words_, rig_.stream, loop_kernels::Compare{data_.get(), other.data_.get(), differ.data()});
  return differ.download(rig_.stream)[0] == 0;
}

}  // namespace bench
