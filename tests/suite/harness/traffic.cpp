#include "traffic.hpp"

#include "numbers.hpp"
#include "pattern.hpp"

#include <numeric>

namespace suite {
namespace {

using Form = Traffic::Form;

Layout array_of(size_t element_bytes, size_t length) {
  return {element_bytes, {static_cast<int64_t>(length)}, {static_cast<int64_t>(element_bytes)}};
}

/// Calls `visit` with the offset and size of each run of a part, in travelling order. `count` is for a counted one.
template <class Visit> void for_each_run(const Traffic::Part &part, size_t count, Visit visit) {
  const Layout &layout = part.layout;
  if (part.form == Form::contiguous) return visit(part.origin, layout.bytes());
  if (part.form == Form::counted) return visit(part.origin, count * layout.element_bytes);
  for (const int64_t index : part.indices) visit(part.origin + index * layout.element_bytes, layout.element_bytes);
  if (part.form != Form::strided) return;
  for (int64_t element = 0; element < layout.extents[0]; ++element) {
    visit(part.origin + element * layout.strides[0], layout.element_bytes);
  }
}

/// Sums of the floats depend on their order. Any NaN would hide that, so only some rounds have them.
template <class Value> Value array_value(Random &random, int round) {
  const uint64_t bits = random.next();
  Value value;
  std::memcpy(&value, &bits, sizeof value);
  if constexpr (std::is_floating_point_v<Value>) {
    using Limits = std::numeric_limits<Value>;
    const auto fraction = static_cast<Value>(static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-63);
    if (round % 4 == 1 && !random.one_in(8)) return std::copysign(Value{0}, fraction);
    if (round % 4 == 1) return fraction * Limits::min();
    if (round % 4 != 3 || !random.one_in(6)) return fraction * static_cast<Value>(1 << bits % 16);
    const Value extremes[] = {Limits::infinity(), Limits::max(), Limits::quiet_NaN(), Limits::signaling_NaN()};
    return std::copysign(extremes[bits % std::size(extremes)], fraction);
  }
  return value;
}

template <class Value> Value accumulated(int32_t op, Value held, Value arrived) {
  if constexpr (std::is_integral_v<Value>) {
    if (op == GPUWIRE_SUM) return static_cast<Value>(static_cast<uint64_t>(held) + static_cast<uint64_t>(arrived));
  } else {
    // These choices of NaN are what make the bits the same on every transport.
    if (op == GPUWIRE_SUM) return std::isnan(held + arrived) ? std::numeric_limits<Value>::quiet_NaN() : held + arrived;
    if (std::isnan(arrived) || std::isnan(held)) return std::isnan(arrived) ? arrived : held;
    if (held == arrived) return std::signbit(held) == (op == GPUWIRE_MIN) ? held : arrived;
  }
  return op == GPUWIRE_MIN ? std::min(held, arrived) : std::max(held, arrived);
}

void deliver(const Traffic::Part &part, size_t count, const uint8_t *packed, Traffic::Image &image) {
  for_each_run(part, count, [&](size_t offset, size_t bytes) {
    if (part.form == Form::accumulated) {
      with_type(part.type, [&](auto held) {
        auto arrived = held;
        std::memcpy(&held, &image[offset], sizeof held);
        std::memcpy(&arrived, packed, sizeof held);
        held = accumulated(part.op, held, arrived);
        std::memcpy(&image[offset], &held, sizeof held);
      });
    } else {
      std::copy_n(packed, bytes, &image[offset]);
    }
    packed += bytes;
  });
}

} // namespace

Traffic::Traffic(uint64_t seed, int ranks, size_t array_length)
    : seed_(seed), ranks_(ranks), array_length_(array_length), random_(seed), used_(ranks), ghosts_(ranks) {
  for (const int32_t type : all_types) {
    arrays_[type] = allocate(0, array_length * bytes_of_type(type), bytes_of_type(type));
  }
  halo_ = allocate(0, halo_length * 8, 8);
  halo_order_ = random_indices(halo_length, halo_length, false);
  used_.assign(ranks, used_[0]);
}

// There is a gap before each, whose bytes serve as guards.
size_t Traffic::allocate(int rank, size_t bytes, size_t alignment) {
  if (rank == GPUWIRE_NO_PEER) return 0;
  const size_t offset = random_.one_in(2) ? 0 : random_.below(16) / alignment * alignment;
  const size_t start = (used_[rank] + 31) / 16 * 16 + offset;
  used_[rank] = start + bytes;
  return start;
}

std::vector<int64_t> Traffic::random_indices(size_t count, size_t length, bool may_repeat) {
  std::vector<int64_t> indices(may_repeat ? count : length);
  if (may_repeat) {
    for (int64_t &index : indices) index = static_cast<int64_t>(random_.below(length));
    return indices;
  }
  std::iota(indices.begin(), indices.end(), 0);
  random_.shuffle(indices);
  indices.resize(count);
  if (count < KiB && random_.one_in(4)) std::sort(indices.begin(), indices.end());
  return indices;
}

Traffic::Part Traffic::new_part(int rank, Form form, size_t element_bytes, size_t elements, bool may_repeat) {
  Part part{form, 0, array_of(element_bytes, elements)};
  if (form == Form::strided) part.layout = random_strides(random_, element_bytes, part.layout.extents);
  if (form == Form::counted) part.count_at = allocate(rank, 8, 8);
  if (form == Form::indexed) {
    const size_t length = elements + random_.below(elements / 4 + 2);
    part.layout = array_of(element_bytes, length);
    part.indices = random_indices(elements, length, may_repeat);
  }
  part.origin = allocate(rank, part.layout.span(), 1) + part.layout.reach_below();
  return part;
}

Traffic::Part Traffic::part_of_array(int32_t type, Form form, size_t elements) {
  const size_t element_bytes = bytes_of_type(type);
  if (form == Form::contiguous) return {form, arrays_[type], array_of(element_bytes, elements)};
  return {form, arrays_[type], array_of(element_bytes, array_length_), random_indices(elements, array_length_, true)};
}

void Traffic::add_plain(Path path, size_t element_bytes, size_t elements, Form sent, Form received) {
  // The two ends need only agree on the bytes.
  const size_t joined = elements % 3 == 0 ? 3 : 1;
  messages_.push_back({path, new_part(path.sender, sent, element_bytes, elements, true),
                       new_part(path.receiver, received, element_bytes * joined, elements / joined, false)});
}

void Traffic::add_halo(Path path, size_t elements) {
  size_t unused = 0, &ghosts = path.receiver == GPUWIRE_NO_PEER ? unused : ghosts_[path.receiver];
  Part sent{Form::indexed, halo_, array_of(8, halo_length)}, received = sent;
  for (; elements > 0 && ghosts < halo_length / 2; --elements) {
    sent.indices.push_back(halo_order_[random_.below(halo_length / 2)]);
    received.indices.push_back(halo_order_[halo_length / 2 + ghosts++]);
  }
  messages_.push_back({path, sent, received});
}

void Traffic::add_accumulated(Path path, int32_t type, int32_t op, size_t elements) {
  const Form sent = elements <= array_length_ && random_.one_in(2) ? Form::contiguous : Form::indexed;
  messages_.push_back({path, part_of_array(type, sent, elements), part_of_array(type, Form::accumulated, elements)});
  messages_.back().received.type = type;
  messages_.back().received.op = op;
}

void Traffic::add_whole_array(Path path, int32_t type) {
  messages_.push_back({path, part_of_array(type, Form::contiguous, array_length_),
                       new_part(path.receiver, Form::contiguous, bytes_of_type(type), array_length_, false)});
}

void Traffic::add_counted(Path path, size_t element_bytes, size_t capacity) {
  messages_.push_back({path, new_part(path.sender, Form::counted, element_bytes, capacity, false),
                       new_part(path.receiver, Form::counted, element_bytes, capacity, false)});
}

void Traffic::add_random(int bits) {
  Path path{random_.between(0, ranks_ - 1), random_.between(0, ranks_ - 1), random_.between(-1, 1)};
  if (random_.one_in(10)) (random_.one_in(2) ? path.sender : path.receiver) = GPUWIRE_NO_PEER;
  const size_t elements = random_.one_in(10) ? 0 : random_.size_up_to_bits(bits);
  const size_t element_bytes = random_.one_in(2) ? size_t{1} << random_.below(6) : 1 + random_.below(50);
  const auto sent = static_cast<Form>(random_.below(3)), received = static_cast<Form>(random_.below(3));
  const int32_t type = all_types[random_.below(std::size(all_types))], op = all_ops[random_.below(std::size(all_ops))];
  switch (random_.below(7)) {
  case 0: return add_halo(path, elements % 100);
  case 1:
  case 2: return add_plain(path, element_bytes, elements, sent, received);
  case 3:
  case 4: return add_accumulated(path, type, op, elements);
  default: return add_counted(path, element_bytes, elements);
  }
}

Traffic::Image Traffic::first_image(int rank, int round) const {
  Image image(bytes_of(rank));
  Random random(hash(seed_, rank, round));
  write_pattern(image.data(), image.size(), random.next());
  for (const auto &[type, start] : arrays_) {
    with_type(type, [&, at = start](auto value) {
      for (size_t index = 0; index < array_length_; ++index) {
        value = array_value<decltype(value)>(random, round);
        std::memcpy(&image[at + index * sizeof value], &value, sizeof value);
      }
    });
  }
  size_t turn = static_cast<unsigned>(round);
  for (const auto &[path, sent, received] : messages_) {
    if (sent.form != Form::counted || path.sender != rank) continue;
    const size_t capacity = sent.layout.extents[0], some = random.below(capacity + 1);
    const uint64_t counts[] = {capacity - some / 16, some, 0, std::min<size_t>(capacity, 1), capacity};
    std::memcpy(&image[sent.count_at], &counts[turn++ % std::size(counts)], 8);
  }
  return image;
}

Traffic::Image Traffic::image(int rank, int round, int posts) const {
  if (posts == 0) return first_image(rank, round);
  std::vector<const Message *> arriving;
  for (const Message &message : messages_) {
    if (message.path.receiver == rank) arriving.push_back(&message);
  }
  std::stable_sort(arriving.begin(), arriving.end(), [](const Message *a, const Message *b) {
    return std::tie(a->path.sender, a->path.tag) < std::tie(b->path.sender, b->path.tag);
  });
  Image after = image(rank, round, posts - 1), senders, packed;
  int last_sender = GPUWIRE_NO_PEER;
  for (const Message *message : arriving) {
    const int sender = message->path.sender;
    const bool is_counted = message->sent.form == Form::counted;
    uint64_t count = 0;
    if (sender != GPUWIRE_NO_PEER) {
      if (std::exchange(last_sender, sender) != sender) senders = image(sender, round, posts - 1);
      if (is_counted) std::memcpy(&count, &senders[message->sent.count_at], 8);
      packed.clear();
      for_each_run(message->sent, count, [&](size_t offset, size_t bytes) {
        packed.insert(packed.end(), &senders[offset], &senders[offset + bytes]);
      });
      deliver(message->received, count, packed.data(), after);
    }
    if (is_counted) std::memcpy(&after[message->received.count_at], &count, 8);
  }
  return after;
}

std::string Traffic::describe(int rank, size_t offset) const {
  constexpr const char *forms[] = {"contiguous", "strided", "indexed", "accumulating", "counted"};
  std::string nearest = "the gap before all messages";
  size_t nearest_start = 0;
  const auto consider = [&](const Part &part, const char *what, int peer, int32_t tag) {
    const size_t start = part.form == Form::counted ? part.count_at : part.origin - part.layout.reach_below();
    if (start > offset || start < nearest_start) return;
    nearest_start = start;
    nearest = text("offset ", static_cast<int64_t>(offset - part.origin), " of the ",
                   forms[static_cast<int>(part.form)], what, peer, ", tag ", tag, ", of ", part.layout.describe());
  };
  for (const auto &[path, sent, received] : messages_) {
    if (path.sender == rank) consider(sent, " send to rank ", path.receiver, path.tag);
    if (path.receiver == rank) consider(received, " receive from rank ", path.sender, path.tag);
  }
  return nearest;
}

} // namespace suite
