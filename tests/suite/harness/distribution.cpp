#include "distribution.hpp"

namespace suite {

std::string Distribution::describe() const {
  return text("the ", distribution_names[call], " of ", bytes, " bytes",
              call == broadcast ? text(" from rank ", root) : "", in_place ? " in place" : "", " at offsets ",
              in_offset, " and ", out_offset, " in ", on_host ? "host" : name_of(kind), " memory");
}

Distributor::Distributor(Rank &rank, gpuwire_comm *comm, Distribution distribution)
    : Operation(rank, comm, distribution.on_host), what_(distribution),
      in_(device_, what_.in_offset + (what_.in_place ? 0 : input_blocks() * what_.bytes), what_.kind),
      out_(device_, what_.out_offset + output_blocks() * what_.bytes, what_.kind) {}

size_t Distributor::input_blocks() const {
  if (what_.call == Distribution::broadcast) return rank_.index == what_.root;
  return what_.call == Distribution::alltoall ? rank_.size : 1;
}

size_t Distributor::output_blocks() const {
  return what_.call == Distribution::broadcast ? rank_.index != what_.root : rank_.size;
}

uint8_t *Distributor::input(size_t block) const {
  return what_.in_place ? output(rank_.index) : in_.data() + what_.in_offset + block * what_.bytes;
}

// On the stream, so that the call has to keep stream order.
void Distributor::prepare(int round) {
  out_.fill(Buffer::untouched, stream_);
  for (size_t block = 0; block < input_blocks(); ++block) {
    device_.fill(input(block), what_.bytes, key(rank_.index, block, round), stream_);
  }
}

gpuwire_status Distributor::post() {
  const size_t bytes = what_.bytes;
  uint8_t *in = input(0), *out = output(0), *data = rank_.index == what_.root ? in : out;
  switch (what_.call) {
  case Distribution::broadcast:
    return on_host_ ? TRACED(gpuwire_broadcast_host(comm_, data, bytes, what_.root))
                    : TRACED(gpuwire_broadcast(comm_, data, bytes, what_.root, stream_));
  case Distribution::allgather:
    return on_host_ ? TRACED(gpuwire_allgather_host(comm_, in, out, bytes))
                    : TRACED(gpuwire_allgather(comm_, in, out, bytes, stream_));
  case Distribution::alltoall: break;
  }
  return on_host_ ? TRACED(gpuwire_alltoall_host(comm_, in, out, bytes))
                  : TRACED(gpuwire_alltoall(comm_, in, out, bytes, stream_));
}

void Distributor::expect_result(int round) const {
  const During during(what_.describe(), ", round ", round);
  const size_t own_block = what_.call == Distribution::alltoall ? rank_.index : 0;
  for (size_t block = 0; block < output_blocks(); ++block) {
    const int sender = what_.call == Distribution::broadcast ? what_.root : static_cast<int>(block);
    const uint8_t *wrong = device_.find_wrong_byte({{output(block), what_.bytes, key(sender, own_block, round)}});
    EXPECT(!wrong, "after OK, byte ", wrong - output(block), " from rank ", sender, " is wrong");
  }
  for (size_t block = 0; block < input_blocks(); ++block) {
    EXPECT(!device_.find_wrong_byte({{input(block), what_.bytes, key(rank_.index, block, round)}}),
           "the input was changed");
  }
  expect_guards();
}

void Distributor::expect_guards() const {
  EXPECT(!device_.find_wrong_byte({{in_.data(), what_.in_offset, Buffer::untouched},
                                   {out_.data(), what_.out_offset, Buffer::untouched}}),
         "a byte before an operand was changed");
  in_.expect_guards();
  out_.expect_guards();
}

} // namespace suite
