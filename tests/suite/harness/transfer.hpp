// Groups, and the simplest exchange: one contiguous message out and one in.
#pragma once

#include "memory.hpp"
#include "rank.hpp"

namespace suite {

class Group {
public:
  explicit Group(gpuwire_comm *comm) { EXPECT_OK(gpuwire_group_create(comm, &handle)); }
  ~Group() { EXPECT_OK(gpuwire_group_destroy(&handle)); }
  Group(const Group &) = delete;
  Group &operator=(const Group &) = delete;
  operator gpuwire_group *() const { return handle; }

  void send(const Buffer &buffer, int peer, int32_t tag = 0) const;
  void receive(const Buffer &buffer, int peer, int32_t tag = 0) const;
  void commit_if(bool committed) const;
  /// The first status that is not OK.
  gpuwire_status post_and_wait(Stream stream) const;

  gpuwire_group *handle = nullptr;
};

/// The pattern of what `sender` sends to `receiver`; `which` tells its messages and rounds apart.
template <class... Numbers> uint64_t message_key(const Rank &rank, int sender, int receiver, Numbers... which) {
  return hash(rank.seed, sender, receiver, which...);
}

/// One side of a transfer. The default is none.
struct End {
  int peer = GPUWIRE_NO_PEER;
  size_t bytes = 0;
  int32_t tag = 0;
};

class Transfer {
public:
  Transfer(Rank &rank, gpuwire_comm *comm, End to, End from);
  /// To the right and from the left.
  Transfer(Rank &rank, gpuwire_comm *comm, size_t bytes);

  uint64_t key_out(int round) const { return message_key(rank_, rank_.index, to_.peer, round); }
  uint64_t key_in(int round) const { return message_key(rank_, from_.peer, rank_.index, round); }

  /// Writes the round's bytes on the stream, and posts.
  gpuwire_status post(int round, Stream stream) const;
  gpuwire_status post(int round) const { return post(round, rank_.stream); }
  /// Like `post`, for a case that must not wait for a peer: where a post would, this only starts the exchange.
  gpuwire_status start(int round, Stream stream) const;
  gpuwire_status start(int round) const { return start(round, rank_.stream); }
  /// Waits, and checks every byte if the library says OK.
  gpuwire_status finish(int round) const;
  /// For a queue so long that on a crowded GPU it can outlast the timeout by itself: it waits again after `BUSY`.
  gpuwire_status finish_queue(int round) const;
  gpuwire_status attempt(int round) const;
  void run(int round = 0) const { expect_status(attempt(round), GPUWIRE_OK); }
  void expect_arrived(int round) const;
  void expect_guards() const;

  const Buffer out, in;
  Group group;

private:
  Rank &rank_;
  End to_, from_;
};

/// One message from `sender` to `receiver`. Other ranks get an empty group.
Transfer one_way(Rank &rank, gpuwire_comm *comm, int sender, int receiver, size_t bytes);

} // namespace suite
