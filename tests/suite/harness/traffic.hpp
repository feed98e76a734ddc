// The messages of all ranks in one exchange, of every kind, and the model of what they do to each rank's memory.
// It makes no call to the library. Every rank builds the same traffic from the same seed.
#pragma once

#include "exchange.hpp"

namespace suite {

class Traffic {
public:
  enum class Form { contiguous, strided, indexed, accumulated, counted };

  /// One end of a message.
  struct Part {
    Form form = Form::contiguous;
    /// Of element 0, in the rank's memory.
    size_t origin = 0;
    /// Unless it is strided, it has one extent: the array's length, or the capacity.
    Layout layout;
    std::vector<int64_t> indices = {};
    size_t count_at = 0;
    int32_t type = 0, op = 0;
  };

  /// One of the two ranks may be GPUWIRE_NO_PEER.
  struct Path {
    int sender, receiver;
    int32_t tag = 0;
  };

  struct Message {
    Path path;
    Part sent, received;
  };

  using Image = std::vector<uint8_t>;

  /// Each rank has an array of `array_length` of each type, which messages accumulate into and are sent from.
  Traffic(uint64_t seed, int ranks, size_t array_length = 40);

  void add_plain(Path path, size_t element_bytes, size_t elements, Form sent, Form received);
  /// In one array of each rank's, which holds what it sends and what it receives, interleaved.
  void add_halo(Path path, size_t elements);
  void add_accumulated(Path path, int32_t type, int32_t op, size_t elements);
  /// Sends all of the array of that type, in one piece.
  void add_whole_array(Path path, int32_t type);
  void add_counted(Path path, size_t element_bytes, size_t capacity);
  /// Of any kind, between any ranks, with up to 2^`bits` elements.
  void add_random(int bits);

  const std::vector<Message> &messages() const { return messages_; }
  size_t bytes_of(int rank) const { return (used_[rank] + 511) / 256 * 256; }
  /// A rank's memory in a round, after so many posts of the group.
  Image image(int rank, int round, int posts) const;
  /// Names what lies at or before an offset in a rank's memory.
  std::string describe(int rank, size_t offset) const;

private:
  static constexpr size_t halo_length = 2048;

  size_t allocate(int rank, size_t bytes, size_t alignment);
  Part new_part(int rank, Form form, size_t element_bytes, size_t elements, bool may_repeat);
  Part part_of_array(int32_t type, Form form, size_t elements);
  std::vector<int64_t> random_indices(size_t count, size_t length, bool may_repeat);
  Image first_image(int rank, int round) const;

  const uint64_t seed_;
  const int ranks_;
  const size_t array_length_;
  Random random_;
  std::vector<size_t> used_;
  /// These lie alike on every rank. The arrays are by type.
  std::map<int32_t, size_t> arrays_;
  size_t halo_ = 0;
  /// The halo's first half in this order is sent, and each rank has received into so many of the second.
  std::vector<int64_t> halo_order_;
  std::vector<size_t> ghosts_;
  std::vector<Message> messages_;
};

} // namespace suite
