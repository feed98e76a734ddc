// A group of any messages, and the model of what it must do: the n-th message that a rank sends to a peer under a tag
// arrives in the n-th receive from that rank under that tag, and no other byte changes.
#pragma once

#include "transfer.hpp"

#include <map>
#include <memory>
#include <tuple>

namespace suite {

/// Contiguous if it has no extents.
struct Layout {
  size_t element_bytes = 0;
  std::vector<int64_t> extents = {}, strides = {};

  size_t bytes() const;
  /// How far below element (0, 0, ...) the lowest byte lies.
  size_t reach_below() const;
  /// From the lowest byte to the highest.
  size_t span() const;
  /// Writes a message's bytes to their places round `origin`.
  void scatter(uint8_t *origin, uint64_t key) const;
  std::string describe() const;
};

/// Elements that do not overlap, with the dimensions in any order in memory, padded, and some running backwards.
Layout random_strides(Random &random, size_t element_bytes, std::vector<int64_t> extents);
/// `dims` extents whose product is at most `most_elements`.
std::vector<int64_t> random_extents(Random &random, int dims, int64_t most_elements);

class Exchange {
public:
  enum class Placement {
    shared,   // one allocation for the sends and one for the receives, with gaps between the messages
    at_ends,  // an allocation for each message, which ends where the message does
  };

  Exchange(Rank &rank, gpuwire_comm *comm, Kind kind = Kind::plain, Placement placement = Placement::shared);

  void send(int peer, int32_t tag, Layout layout) { add(true, peer, tag, std::move(layout)); }
  void receive(int peer, int32_t tag, Layout layout) { add(false, peer, tag, std::move(layout)); }

  /// Allocates, and gives the messages to the library.
  void build(bool committed);
  /// Clears the group, and adds the same messages again.
  void rebuild() const;
  void prepare(int round);
  void expect_done(int round);
  /// Builds, and then prepares, posts, waits and checks for each round.
  void run(bool committed, int rounds = 2);
  const Group &group() const { return group_; }

private:
  struct Message {
    bool is_send;
    int peer;
    int32_t tag;
    int ordinal; // among those of the same direction, peer and tag
    Layout layout;
    size_t start; // of its lowest byte in its arena
  };
  struct Arena {
    size_t bytes = 0;
    std::vector<Message> messages;
    std::unique_ptr<Memory> memory;
  };

  void add(bool is_send, int peer, int32_t tag, Layout layout);
  void add_to_group(const Arena &arena, const Message &message) const;
  std::vector<uint8_t> image(size_t arena_index, int round, bool after) const;

  Rank &rank_;
  Kind kind_;
  Placement placement_;
  Random random_;
  std::vector<Arena> arenas_;
  std::map<std::tuple<bool, int, int32_t>, int> counts_;
  Group group_;
};

} // namespace suite
