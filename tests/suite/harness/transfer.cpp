#include "transfer.hpp"

namespace suite {

void Group::send(const Buffer &buffer, int peer, int32_t tag) const {
  EXPECT_OK(gpuwire_group_send(handle, buffer.data(), buffer.size(), peer, tag));
}

void Group::receive(const Buffer &buffer, int peer, int32_t tag) const {
  EXPECT_OK(gpuwire_group_recv(handle, buffer.data(), buffer.size(), peer, tag));
}

void Group::commit_if(bool committed) const {
  if (committed) EXPECT_OK(gpuwire_group_commit(handle));
}

gpuwire_status Group::post_and_wait(Stream stream) const {
  const gpuwire_status status = TRACED(gpuwire_post(handle, stream));
  return status == GPUWIRE_OK ? TRACED(gpuwire_wait(handle)) : status;
}

Transfer::Transfer(Rank &rank, gpuwire_comm *comm, End to, End from)
    : out(rank.device, to.bytes), in(rank.device, from.bytes), group(comm), rank_(rank), to_(to), from_(from) {
  group.send(out, to.peer, to.tag);
  group.receive(in, from.peer, from.tag);
}

Transfer::Transfer(Rank &rank, gpuwire_comm *comm, size_t bytes)
    : Transfer(rank, comm, {rank.right, bytes}, {rank.left, bytes}) {}

gpuwire_status Transfer::post(int round, Stream stream) const {
  out.fill(key_out(round), stream);
  return TRACED(gpuwire_post(group, stream));
}

gpuwire_status Transfer::start(int round, Stream stream) const {
  if (!rank_.options.needs_caller()) return post(round, stream);
  out.fill(key_out(round), stream);
  return TRACED(gpuwire_start(group, stream));
}

gpuwire_status Transfer::finish(int round) const {
  const gpuwire_status status = TRACED(gpuwire_wait(group));
  if (status == GPUWIRE_OK) expect_arrived(round);
  return status;
}

gpuwire_status Transfer::finish_queue(int round) const {
  gpuwire_status status = finish(round);
  while (status == GPUWIRE_ERR_BUSY) status = finish(round);
  return status;
}

gpuwire_status Transfer::attempt(int round) const {
  const gpuwire_status status = post(round);
  return status == GPUWIRE_OK ? finish(round) : status;
}

void Transfer::expect_arrived(int round) const {
  const During during("round ", round, ", after OK, in the message from rank ", from_.peer);
  in.expect(key_in(round));
}

void Transfer::expect_guards() const {
  out.expect_guards();
  in.expect_guards();
}

Transfer one_way(Rank &rank, gpuwire_comm *comm, int sender, int receiver, size_t bytes) {
  return Transfer(rank, comm, rank.index == sender ? End{receiver, bytes} : End{},
                  rank.index == receiver ? End{sender, bytes} : End{});
}

} // namespace suite
