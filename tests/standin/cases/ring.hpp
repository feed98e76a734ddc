// One exchange round a ring of ranks, from device memory.
#pragma once

#include "harness.hpp"

namespace cases {

class Ring {
 public:
  // More than a FIFO of the stand-in NCCL holds, so that a send waits for its receiver.
  static constexpr size_t bytes = 1 << 20;

  Ring(const Rank &rank, gpuwire_comm *comm)
      : left_((rank.number + rank.size - 1) % rank.size), out_(bytes, value_of(rank.number)), in_(bytes, 0) {
    CHECK_EQUAL(gpuwire_group_create(comm, &group), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_group_send(group, out_.data(), bytes, (rank.number + 1) % rank.size, 0), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_group_recv(group, in_.data(), bytes, left_, 0), GPUWIRE_OK);
  }

  gpuwire_status exchange() const {
    const gpuwire_status posted = gpuwire_post(group, nullptr);
    return posted == GPUWIRE_OK ? gpuwire_wait(group) : posted;
  }

  void exchange_and_verify() const {
    CHECK_EQUAL(exchange(), GPUWIRE_OK);
    verify();
  }

  void forget_arrival() { in_.fill(0); }
  void verify() const { CHECK_EQUAL(in_.count(value_of(left_)), bytes); }

  gpuwire_group *group = nullptr;

 private:
  static unsigned char value_of(int rank) { return static_cast<unsigned char>(rank + 1); }

  int left_;
  DeviceBuffer out_;
  DeviceBuffer in_;
};

}  // namespace cases
