// A group with this rank's part of some traffic, and the check of every byte of its memory.
#pragma once

#include "operation.hpp"
#include "traffic.hpp"

namespace suite {

class MixedGroup : public Operation {
public:
  MixedGroup(Rank &rank, gpuwire_comm *comm, Traffic traffic, bool committed, Kind kind = Kind::plain);

  /// Clears the group, and adds the messages again.
  void rebuild(bool committed);
  void prepare(int round) override;
  gpuwire_status post() override { return TRACED(gpuwire_post(group, stream_)); }
  void expect_result(int round) const override { expect_image(memory, round, 1); }
  /// `copy` must hold what the memory does after so many posts in the round.
  void expect_image(const Buffer &copy, int round, int posts) const;
  void expect_guards() const override { memory.expect_guards(); }

  const Traffic traffic;
  const Buffer memory;
  const Group group;

private:
  gpuwire_status add(const Traffic::Part &part, bool is_send, int peer, int32_t tag) const;
};

/// One message of each kind to the right, and one that accumulates to the left.
Traffic ring_traffic(const Rank &rank, size_t elements);

} // namespace suite
