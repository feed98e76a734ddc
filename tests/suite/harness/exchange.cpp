#include "exchange.hpp"

#include "pattern.hpp"

#include <numeric>

namespace suite {

size_t Layout::bytes() const {
  return std::accumulate(extents.begin(), extents.end(), element_bytes, std::multiplies{});
}

size_t Layout::reach_below() const {
  if (bytes() == 0) return 0;
  size_t reach = 0;
  for (size_t dim = 0; dim < extents.size(); ++dim) reach += (extents[dim] - 1) * std::max<int64_t>(-strides[dim], 0);
  return reach;
}

size_t Layout::span() const {
  if (bytes() == 0) return 0;
  size_t reach = element_bytes;
  for (size_t dim = 0; dim < extents.size(); ++dim) reach += (extents[dim] - 1) * std::abs(strides[dim]);
  return reach;
}

void Layout::scatter(uint8_t *origin, uint64_t key) const {
  if (extents.empty()) return write_pattern(origin, element_bytes, key);
  std::vector<uint8_t> message(bytes());
  write_pattern(message.data(), message.size(), key);
  for (size_t element = 0; element * element_bytes < message.size(); ++element) {
    auto rest = static_cast<int64_t>(element);
    int64_t offset = 0;
    for (size_t dim = 0; dim < extents.size(); ++dim) {
      offset += rest % extents[dim] * strides[dim];
      rest /= extents[dim];
    }
    std::memcpy(origin + offset, &message[element * element_bytes], element_bytes);
  }
}

std::string Layout::describe() const {
  std::string words = text(element_bytes, " bytes");
  for (size_t dim = 0; dim < extents.size(); ++dim) words += text(" x ", extents[dim], " (stride ", strides[dim], ")");
  return words;
}

Layout random_strides(Random &random, size_t element_bytes, std::vector<int64_t> extents) {
  std::vector<size_t> order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  if (random.one_in(2)) random.shuffle(order);
  // Whole elements as padding leave the wide copies possible; single bytes rule them out.
  const int64_t padding_unit = random.one_in(2) ? 1 : static_cast<int64_t>(element_bytes);
  std::vector<int64_t> strides(extents.size());
  auto stride = static_cast<int64_t>(element_bytes);
  for (const size_t dim : order) {
    if (random.one_in(2)) stride += padding_unit * random.between(1, 3);
    strides[dim] = random.one_in(3) ? -stride : stride;
    stride *= std::max<int64_t>(extents[dim], 1);
  }
  return {element_bytes, std::move(extents), strides};
}

std::vector<int64_t> random_extents(Random &random, int dims, int64_t most_elements) {
  std::vector<int64_t> extents(dims, 1);
  int64_t elements = 1;
  for (int step = 0; step < 8 * dims; ++step) {
    int64_t &extent = extents[step % dims];
    const int64_t grown = extent + random.between(0, static_cast<int>(extent) + 1);
    if (elements / extent * grown > most_elements) continue;
    elements = elements / extent * grown;
    extent = grown;
  }
  random.shuffle(extents);
  return extents;
}

Exchange::Exchange(Rank &rank, gpuwire_comm *comm, Kind kind, Placement placement)
    : rank_(rank), kind_(kind), placement_(placement), random_(hash(rank.seed, rank.index)),
      arenas_(placement == Placement::shared ? 2 : 0), group_(comm) {}

void Exchange::add(bool is_send, int peer, int32_t tag, Layout layout) {
  const bool shared = placement_ == Placement::shared;
  Arena &arena = shared ? arenas_[is_send] : arenas_.emplace_back();
  const size_t aligned = shared ? (arena.bytes + 31) / 16 * 16 : 0;
  const size_t start = aligned + (random_.one_in(2) ? 0 : random_.below(16));
  arena.bytes = start + layout.span();
  arena.messages.push_back({is_send, peer, tag, counts_[{is_send, peer, tag}]++, std::move(layout), start});
}

void Exchange::add_to_group(const Arena &arena, const Message &message) const {
  const Layout &layout = message.layout;
  uint8_t *origin = arena.memory->data() + message.start + layout.reach_below();
  const auto dims = static_cast<int32_t>(layout.extents.size());
  const auto add_with = [&](auto contiguous, auto strided) {
    return dims == 0 ? contiguous(group_, origin, layout.element_bytes, message.peer, message.tag)
                     : strided(group_, origin, layout.element_bytes, dims, layout.extents.data(),
                               layout.strides.data(), message.peer, message.tag);
  };
  const gpuwire_status status = message.is_send ? add_with(gpuwire_group_send, gpuwire_group_send_strided)
                                                : add_with(gpuwire_group_recv, gpuwire_group_recv_strided);
  if (status != GPUWIRE_OK) fail(text("a message of ", layout.describe(), " was refused: ", gpuwire_last_error()));
}

void Exchange::build(bool committed) {
  for (Arena &arena : arenas_) {
    if (placement_ == Placement::shared) arena.bytes = (arena.bytes + 511) / 256 * 256;
    arena.memory = std::make_unique<Memory>(rank_.device, arena.bytes, kind_);
    for (const Message &message : arena.messages) add_to_group(arena, message);
  }
  group_.commit_if(committed);
}

void Exchange::rebuild() const {
  gpuwire_group_clear(group_);
  for (const Arena &arena : arenas_) {
    for (const Message &message : arena.messages) add_to_group(arena, message);
  }
}

std::vector<uint8_t> Exchange::image(size_t arena_index, int round, bool after) const {
  const Arena &arena = arenas_[arena_index];
  std::vector<uint8_t> bytes(arena.bytes);
  write_pattern(bytes.data(), bytes.size(), hash(rank_.seed, rank_.index, arena_index, round));
  for (const Message &message : arena.messages) {
    if (!message.is_send && (!after || message.peer == GPUWIRE_NO_PEER)) continue;
    const int sender = message.is_send ? rank_.index : message.peer;
    const int receiver = message.is_send ? message.peer : rank_.index;
    message.layout.scatter(bytes.data() + message.start + message.layout.reach_below(),
                           message_key(rank_, sender, receiver, message.tag, message.ordinal, round));
  }
  return bytes;
}

void Exchange::prepare(int round) {
  for (size_t index = 0; index < arenas_.size(); ++index) {
    rank_.device.copy_now(arenas_[index].memory->data(), image(index, round, false).data(), arenas_[index].bytes);
  }
}

void Exchange::expect_done(int round) {
  for (size_t index = 0; index < arenas_.size(); ++index) {
    const Arena &arena = arenas_[index];
    const std::vector<uint8_t> expected = image(index, round, true);
    std::vector<uint8_t> found(arena.bytes);
    rank_.device.copy_now(found.data(), arena.memory->data(), arena.bytes);
    if (found == expected) continue;

    const size_t offset = std::mismatch(found.begin(), found.end(), expected.begin()).first - found.begin();
    const Message *nearest = nullptr;
    for (const Message &message : arena.messages) {
      if (!nearest || message.start <= offset) nearest = &message;
    }
    if (!nearest) fail("a byte changed where there is no message");
    fail(text("round ", round, ": wrong byte at offset ", static_cast<int64_t>(offset - nearest->start), " in the ",
              nearest->layout.span(), " bytes spanned by the ", nearest->is_send ? "send to" : "receive from", " rank ",
              nearest->peer, ", tag ", nearest->tag, ", number ", nearest->ordinal, ", of ",
              nearest->layout.describe()));
  }
}

void Exchange::run(bool committed, int rounds) {
  build(committed);
  for (int round = 0; round < rounds; ++round) {
    prepare(round);
    expect_status(group_.post_and_wait(rank_.stream), GPUWIRE_OK);
    expect_done(round);
  }
}

} // namespace suite
