// Bad input to broadcast, allgather, all-to-all, locations and exact sums.
#include "../parts.hpp"
#include "abuse.hpp"

namespace suite {
namespace {

/// The calls in one of their two forms, and memory for them to which nothing may write.
class Caller {
  const Device cpu_{};

public:
  Caller(Rank &rank, gpuwire_comm *comm, bool on_host)
      : memory(on_host ? cpu_ : rank.device, 4 * KiB), in(memory.data()), out(in + 2 * KiB), comm_(comm),
        stream_(rank.stream), on_host_(on_host) {}
  ~Caller() { memory.expect(Buffer::untouched); }

  gpuwire_status broadcast(void *data, size_t bytes, int32_t root) const {
    return on_host_ ? gpuwire_broadcast_host(comm_, data, bytes, root)
                    : gpuwire_broadcast(comm_, data, bytes, root, stream_);
  }
  gpuwire_status allgather(const void *from, void *to, size_t bytes) const {
    return on_host_ ? gpuwire_allgather_host(comm_, from, to, bytes)
                    : gpuwire_allgather(comm_, from, to, bytes, stream_);
  }
  gpuwire_status alltoall(const void *from, void *to, size_t bytes) const {
    return on_host_ ? gpuwire_alltoall_host(comm_, from, to, bytes) : gpuwire_alltoall(comm_, from, to, bytes, stream_);
  }
  gpuwire_status sum(const void *from, void *to, size_t count, int32_t type = GPUWIRE_FLOAT64) const {
    return on_host_ ? gpuwire_sum_exact_host(comm_, from, count, type, static_cast<double *>(to))
                    : gpuwire_sum_exact(comm_, from, count, type, static_cast<double *>(to), stream_);
  }

  /// Every call must refuse this address, as its input and as its output.
  void refuse(void *bad, int ranks, const std::string &words) const {
    for (const int root : {0, ranks - 1}) EXPECT_REFUSED(broadcast(bad, 8, root), words);
    for (const auto &[from, to] : {std::pair<void *, void *>{bad, out}, {in, bad}}) {
      EXPECT_REFUSED(allgather(from, to, 8), words);
      EXPECT_REFUSED(alltoall(from, to, 8), words);
      EXPECT_REFUSED(sum(from, to, 1), words);
    }
  }

  const Buffer memory;
  uint8_t *const in, *const out;

private:
  gpuwire_comm *comm_;
  Stream stream_;
  bool on_host_;
};

void bad_distributions(Rank &rank, const Transfer &) {
  for (const bool on_host : {false, true}) {
    const Caller call(rank, rank.comm(), on_host), without_comm(rank, nullptr, on_host);
    uint8_t *in = call.in, *out = call.out;
    call.refuse(nullptr, rank.size, "null");
    without_comm.refuse(in + KiB, rank.size, "null");
    for (const int32_t root : {-1, rank.size, GPUWIRE_NO_PEER, INT32_MAX}) {
      for (const size_t bytes : {0, 8}) EXPECT_REFUSED(call.broadcast(in, bytes, root), text("root ", root));
    }
    for (const size_t bytes : {SIZE_MAX, SIZE_MAX / 2 + 1, SIZE_MAX / rank.size + (rank.size > 1)}) {
      if (bytes > SIZE_MAX / 2) EXPECT_REFUSED(call.broadcast(in, bytes, 0), "overflow");
      EXPECT_REFUSED(call.allgather(in, out, bytes), "overflow");
      EXPECT_REFUSED(call.alltoall(in, out, bytes), "overflow");
    }
    const size_t whole = 8 * rank.size;
    for (const uint8_t *from : {out - 7, out + 1, out + whole - 1}) {
      EXPECT_REFUSED(call.allgather(from, out, 8), "overlap");
    }
    if (rank.size > 1) EXPECT_REFUSED(call.allgather(out + 8, out, 8), "own part");
    for (const uint8_t *from : {out - whole + 1, out, out + whole - 1}) {
      EXPECT_REFUSED(call.alltoall(from, out, 8), "overlap");
    }
  }
}

void bad_exact_sums(Rank &rank, const Transfer &) {
  for (const bool on_host : {false, true}) {
    const Caller call(rank, rank.comm(), on_host);
    uint8_t *in = call.in, *out = call.out;
    for (const int32_t type : {0, GPUWIRE_INT64, 6}) EXPECT_REFUSED(call.sum(in, out, 1, type), "GPUWIRE_FLOAT32");
    for (const size_t count : {(size_t{1} << 40) + 1, SIZE_MAX}) EXPECT_REFUSED(call.sum(in, out, count), "2^40");
    EXPECT_REFUSED(call.sum(nullptr, nullptr, 0), "`sum`");
    EXPECT_REFUSED(call.sum(in + 4, out, 1), "align");
    EXPECT_REFUSED(call.sum(in + 2, out, 1, GPUWIRE_FLOAT32), "align");
    EXPECT_REFUSED(call.sum(in, out + 4, 1, GPUWIRE_FLOAT32), "align");
    EXPECT_REFUSED(call.sum(in, in + 8, 2), "overlap");
  }
}

gpuwire_status locate_at(gpuwire_comm *comm, void *value, void *location, int32_t op = GPUWIRE_MIN) {
  return gpuwire_allreduce_location_host(comm, static_cast<double *>(value), static_cast<int64_t *>(location), op);
}

void bad_locations(Rank &rank, const Transfer &) {
  gpuwire_comm *comm = rank.comm();
  const Caller call(rank, comm, true);
  uint8_t *value = call.in, *location = call.out;
  for (const int32_t op : {0, GPUWIRE_SUM, 4}) EXPECT_REFUSED(locate_at(comm, value, location, op), "GPUWIRE_MIN");
  EXPECT_REFUSED(locate_at(nullptr, value, location), "null");
  EXPECT_REFUSED(locate_at(comm, nullptr, location), "`value`");
  EXPECT_REFUSED(locate_at(comm, value, nullptr), "`location`");
  EXPECT_REFUSED(locate_at(comm, value + 4, location), "align");
  EXPECT_REFUSED(locate_at(comm, value, location + 4), "align");
  EXPECT_REFUSED(locate_at(comm, value, value), "overlap");
}

void collectives_in_wrong_memory(Rank &rank, const Transfer &) {
  const Caller on_device(rank, rank.comm(), false), on_host(rank, rank.comm(), true);
  on_host.refuse(on_device.in, rank.size, "device memory");
  EXPECT_REFUSED(locate_at(rank.comm(), on_device.in, on_host.out), "device memory");
  EXPECT_REFUSED(locate_at(rank.comm(), on_host.in, on_device.out), "device memory");
  int addressable = 0;
  cuda::device_attribute(&addressable, cuda::attribute_pageable_memory_access, rank.device.ordinal);
  if (!addressable) on_device.refuse(on_host.in, rank.size, "host memory");

  const Memory exact(rank.device, 2 * MiB);
  uint8_t *end = exact.data() + 2 * MiB;
  EXPECT_REFUSED(on_device.broadcast(end - 8, 9, 0), "allocation");
  EXPECT_REFUSED(on_device.allgather(on_device.in, end - 8 * rank.size + 1, 8), "allocation");
  EXPECT_REFUSED(on_device.alltoall(end - 8 * rank.size + 1, on_device.out, 8), "allocation");
  EXPECT_REFUSED(on_device.sum(end - 8, on_device.out, 2), "allocation");
}

} // namespace

void plan_bad_collectives(Plan &plan) {
  add_abuse(plan, "collectives/distributions", bad_distributions);
  add_abuse(plan, "collectives/exact-sums", bad_exact_sums);
  add_abuse(plan, "collectives/locations", bad_locations);
  if (plan.options.setup.gpu()) add_abuse(plan, "collectives/kinds-of-memory", collectives_in_wrong_memory);
}

} // namespace suite
