// Bad input gets a status and a message that names the cause, and leaves the communicator usable.
#include "../parts.hpp"
#include "abuse.hpp"

#include <cmath>

namespace suite {
namespace {

void null_handles(Rank &rank, const Transfer &ring) {
  gpuwire_comm *no_comm = nullptr;
  gpuwire_group *no_group = nullptr;
  int32_t word = 0;
  const int64_t one = 1;
  EXPECT_REFUSED(gpuwire_group_create(no_comm, &no_group), "null");
  EXPECT_REFUSED(gpuwire_group_create(rank.comm(), nullptr), "null");
  EXPECT_REFUSED(gpuwire_group_send(no_group, ring.out.data(), 1, 0, 0), "null");
  EXPECT_REFUSED(gpuwire_group_recv(no_group, ring.in.data(), 1, 0, 0), "null");
  EXPECT_REFUSED(gpuwire_group_send_strided(no_group, ring.out.data(), 1, 1, &one, &one, 0, 0), "null");
  EXPECT_REFUSED(gpuwire_group_recv_strided(no_group, ring.in.data(), 1, 1, &one, &one, 0, 0), "null");
  for (const auto call : {gpuwire_group_commit, gpuwire_group_clear, gpuwire_wait}) {
    EXPECT_REFUSED(call(no_group), "null");
  }
  for (const auto call : {gpuwire_start, gpuwire_join, gpuwire_post}) EXPECT_REFUSED(call(no_group, nullptr), "null");
  for (const auto call : {gpuwire_warm_up_all, gpuwire_barrier}) EXPECT_REFUSED(call(no_comm), "null");
  for (const auto call : {gpuwire_set_timeout, gpuwire_drain}) EXPECT_REFUSED(call(no_comm, 1), "null");
  EXPECT_REFUSED(gpuwire_test(no_group, &word), "null");
  EXPECT_REFUSED(gpuwire_test(ring.group, nullptr), "null");
  EXPECT_REFUSED(gpuwire_warm_up(no_comm, &word, 1), "null");
  EXPECT_REFUSED(gpuwire_warm_up(rank.comm(), nullptr, 1), "null");
  EXPECT_REFUSED(gpuwire_wait_stream(no_comm, nullptr), "null");
  EXPECT_REFUSED(gpuwire_allreduce(no_comm, &word, &word, 1, GPUWIRE_INT32, GPUWIRE_SUM, nullptr), "null");
  EXPECT_REFUSED(gpuwire_allreduce_host(no_comm, &word, &word, 1, GPUWIRE_INT32, GPUWIRE_SUM), "null");
  EXPECT_REFUSED(gpuwire_abort(no_comm, "reason"), "null");
  EXPECT_REFUSED(gpuwire_check(no_comm), "null");
  EXPECT_REFUSED(gpuwire_create(0, 1, nullptr, nullptr, nullptr, &no_comm), "null");
  EXPECT_EQUAL(gpuwire_culprit(no_comm), -1);
  EXPECT_OK(gpuwire_destroy(&no_comm));
  EXPECT_OK(gpuwire_group_destroy(&no_group));
}

void null_pointers(Rank &rank, const Transfer &ring) {
  const int64_t two = 2;
  EXPECT_REFUSED(gpuwire_group_send(ring.group, nullptr, 1, rank.right, 0), "null");
  EXPECT_REFUSED(gpuwire_group_recv(ring.group, nullptr, 1, rank.left, 0), "null");
  EXPECT_REFUSED(gpuwire_group_send_strided(ring.group, nullptr, 1, 1, &two, &two, rank.right, 0), "null");
  EXPECT_REFUSED(gpuwire_group_send_strided(ring.group, ring.out.data(), 1, 1, nullptr, &two, rank.right, 0), "null");
  EXPECT_REFUSED(gpuwire_group_recv_strided(ring.group, ring.in.data(), 1, 1, &two, nullptr, rank.left, 0), "null");
}

void peers_out_of_range(Rank &rank, const Transfer &ring) {
  for (const int32_t peer : {-1, -2, rank.size, INT32_MAX, INT32_MIN}) {
    EXPECT_REFUSED(gpuwire_group_send(ring.group, ring.out.data(), 1, peer, 0), text(peer));
    EXPECT_REFUSED(gpuwire_group_recv(ring.group, nullptr, 0, peer, 0), text(peer));
    const int32_t peers[] = {rank.right, peer};
    EXPECT_REFUSED(gpuwire_warm_up(rank.comm(), peers, 2), text(peer));
  }
}

void impossible_sizes(Rank &rank, const Transfer &ring) {
  const auto send = [&](size_t element_bytes, std::vector<int64_t> extents, std::vector<int64_t> strides) {
    return gpuwire_group_send_strided(ring.group, ring.out.data(), element_bytes, static_cast<int32_t>(extents.size()),
                                      extents.data(), strides.data(), rank.right, 0);
  };
  constexpr int64_t big = int64_t{1} << 32;
  EXPECT_REFUSED(gpuwire_group_send(ring.group, ring.out.data(), SIZE_MAX, rank.right, 0), "overflow");
  EXPECT_REFUSED(gpuwire_group_recv(ring.group, ring.in.data(), SIZE_MAX / 2 + 1, rank.left, 0), "overflow");
  EXPECT_REFUSED(send(1, {big, big}, {0, 0}), "overflow");
  EXPECT_REFUSED(send(big, {big}, {0}), "overflow");
  EXPECT_REFUSED(send(1, {5}, {INT64_MAX / 2 + 1}), "overflow");
  EXPECT_REFUSED(send(1, {3}, {INT64_MIN}), "overflow");
  EXPECT_REFUSED(send(1, {2, -1}, {1, 2}), "negative");
  const std::vector<int64_t> ones(GPUWIRE_MAX_DIMS + 1, 1);
  EXPECT_REFUSED(send(1, ones, ones), "dim");
  EXPECT_REFUSED(gpuwire_group_recv_strided(ring.group, ring.in.data(), 1, -1, ones.data(), ones.data(), 0, 0), "dim");
}

void overlaps(Rank &rank, const Transfer &ring) {
  uint8_t *data = ring.in.data();
  const Group group(rank.comm());
  EXPECT_OK(gpuwire_group_recv(group, data, 100, rank.left, 0));
  EXPECT_OK(gpuwire_group_recv(group, data + 99, 100, rank.right, 1));
  expect_unposted(rank, group, "overlap");

  EXPECT_OK(gpuwire_group_send(group, data, 100, rank.right, 0));
  EXPECT_OK(gpuwire_group_recv(group, data + 50, 10, rank.left, 0));
  expect_unposted(rank, group, "overlap");

  const int64_t extent = 10, stride = 16, too_short = 4;
  EXPECT_OK(gpuwire_group_recv_strided(group, data, 8, 1, &extent, &stride, rank.left, 0));
  EXPECT_OK(gpuwire_group_recv_strided(group, data + 7, 8, 1, &extent, &stride, rank.left, 1));
  expect_unposted(rank, group, "overlap");

  EXPECT_OK(gpuwire_group_recv_strided(group, data, 8, 1, &extent, &too_short, rank.left, 0));
  expect_unposted(rank, group, "overlap");
}

void unmatched_self_sends(Rank &rank, const Transfer &ring) {
  const Group group(rank.comm());
  group.receive(ring.in, rank.index);
  expect_unposted(rank, group, "itself|self");
  group.send(ring.out, rank.index, 1);
  group.receive(ring.in, rank.index, 2);
  expect_unposted(rank, group, "itself|self");
  group.send(ring.out, rank.index);
  EXPECT_OK(gpuwire_group_recv(group, ring.in.data(), ring.in.size() / 2, rank.index, 0));
  expect_unposted(rank, group, "itself|self");
  ring.in.expect(Buffer::untouched);

  // A refusal leaves the group as it was, so it can be mended.
  group.send(ring.out, rank.index);
  EXPECT_REFUSED(gpuwire_group_commit(group), "itself|self");
  group.receive(ring.in, rank.index);
  ring.out.fill(rank.seed, rank.stream);
  EXPECT_OK(group.post_and_wait(rank.stream));
  ring.in.expect(rank.seed);
}

void calls_out_of_turn(Rank &rank, const Transfer &ring) {
  EXPECT_REFUSED(gpuwire_join(ring.group, rank.stream), "start");
  const Group group(rank.comm());
  EXPECT_OK(gpuwire_group_commit(group));
  EXPECT_REFUSED(gpuwire_group_send(group, ring.out.data(), 1, rank.right, 0), "commit");
  EXPECT_REFUSED(gpuwire_group_recv(group, ring.in.data(), 1, rank.left, 0), "commit");
}

void bad_timeouts(Rank &rank, const Transfer &) {
  for (const double seconds : {-1.0, -HUGE_VAL, std::nan("")}) {
    EXPECT_REFUSED(gpuwire_set_timeout(rank.comm(), seconds), "timeout");
    EXPECT_REFUSED(gpuwire_drain(rank.comm(), seconds), "timeout");
  }
}

void bad_reductions(Rank &rank, const Transfer &ring) {
  std::vector<double> on_host(16);
  for (const bool host_call : {false, true}) {
    uint8_t *data = host_call ? reinterpret_cast<uint8_t *>(on_host.data()) : ring.in.data();
    const auto reduce = [&](const void *in, void *out, size_t count, int32_t type, int32_t op) {
      return host_call ? gpuwire_allreduce_host(rank.comm(), in, out, count, type, op)
                       : gpuwire_allreduce(rank.comm(), in, out, count, type, op, rank.stream);
    };
    for (const int32_t type : {0, 6, -1}) EXPECT_REFUSED(reduce(data, data, 1, type, GPUWIRE_SUM), "type");
    for (const int32_t op : {0, 4, -1}) EXPECT_REFUSED(reduce(data, data, 1, GPUWIRE_INT64, op), "op");
    EXPECT_REFUSED(reduce(nullptr, data, 1, GPUWIRE_INT64, GPUWIRE_SUM), "null");
    EXPECT_REFUSED(reduce(data, nullptr, 1, GPUWIRE_INT64, GPUWIRE_SUM), "null");
    EXPECT_REFUSED(reduce(data, data, SIZE_MAX / 8 + 2, GPUWIRE_INT64, GPUWIRE_SUM), "overflow");
    EXPECT_REFUSED(reduce(data + 4, data + 4, 1, GPUWIRE_INT64, GPUWIRE_SUM), "align");
    EXPECT_REFUSED(reduce(data, data + 8, 2, GPUWIRE_INT64, GPUWIRE_SUM), "overlap");
  }
}

void stream_on_host(Rank &rank, const Transfer &ring) {
  EXPECT_REFUSED(gpuwire_post(ring.group, cuda::per_thread_stream), "stream");
  EXPECT_REFUSED(gpuwire_wait_stream(rank.comm(), cuda::legacy_stream), "stream");
  expect_mention(gpuwire_last_error(), "device_plus_one|cudaSetDevice");
}

void past_the_allocation(Rank &rank, const Transfer &ring) {
  constexpr size_t bytes = 2 * MiB;
  const Memory memory(rank.device, bytes);
  const int64_t extent = 2, forwards = bytes, backwards = -1;
  uint8_t *data = memory.data();
  EXPECT_REFUSED(gpuwire_group_send(ring.group, data, bytes + 1, rank.right, 0), "allocation");
  EXPECT_REFUSED(gpuwire_group_recv(ring.group, data + 1, bytes, rank.left, 0), "allocation");
  EXPECT_REFUSED(gpuwire_group_recv_strided(ring.group, data, 1, 1, &extent, &forwards, rank.left, 0), "allocation");
  EXPECT_REFUSED(gpuwire_group_recv_strided(ring.group, data, 1, 1, &extent, &backwards, rank.left, 0),
                 "allocation|host memory");
  EXPECT_REFUSED(gpuwire_allreduce(rank.comm(), data, data, bytes / 4 + 1, GPUWIRE_INT32, GPUWIRE_SUM, rank.stream),
                 "allocation");
}

void wrong_kinds_of_memory(Rank &rank, const Transfer &ring) {
  int addressable = 0;
  cuda::device_attribute(&addressable, cuda::attribute_pageable_memory_access, rank.device.ordinal);
  std::vector<int32_t> pageable(100);
  if (!addressable) {
    EXPECT_REFUSED(gpuwire_group_send(ring.group, pageable.data(), 4, rank.right, 0), "host");
    EXPECT_REFUSED(gpuwire_group_recv(ring.group, pageable.data(), 4, rank.left, 0), "host");
    EXPECT_REFUSED(
        gpuwire_allreduce(rank.comm(), pageable.data(), ring.in.data(), 1, GPUWIRE_INT32, GPUWIRE_SUM, rank.stream),
        "host");
  }
  EXPECT_REFUSED(gpuwire_allreduce_host(rank.comm(), ring.out.data(), pageable.data(), 1, GPUWIRE_INT32, GPUWIRE_SUM),
                 "device|GPU");
}

void gpu_things_on_host_transport(Rank &rank, const Transfer &) {
  gpuwire_config config = rank.creation().config;
  config.transport = GPUWIRE_TRANSPORT_HOST;
  const Comm host = rank.create_alone(config);
  const Group group(host);
  for (const Kind kind : {Kind::plain, Kind::pool, Kind::vmm, Kind::managed}) {
    const Memory memory(rank.device, 64, kind);
    EXPECT_REFUSED(gpuwire_group_send(group, memory.data(), 64, 0, 0), "device_plus_one|cudaSetDevice");
  }
  const Buffer out(rank.device, 64, Kind::pinned), in(rank.device, 64, Kind::pinned);
  out.fill_now(rank.seed);
  group.send(out, 0);
  group.receive(in, 0);
  EXPECT_REFUSED(gpuwire_post(group, rank.stream), "stream");
  EXPECT_OK(group.post_and_wait(nullptr));
  in.expect(rank.seed);
}

void expect_stream_refused(Rank &rank, const Transfer &ring, Stream stream, const std::string &words) {
  uint8_t *data = ring.in.data();
  EXPECT_REFUSED(gpuwire_start(ring.group, stream), words);
  EXPECT_REFUSED(gpuwire_post(ring.group, stream), words);
  EXPECT_REFUSED(gpuwire_wait_stream(rank.comm(), stream), words);
  EXPECT_REFUSED(gpuwire_allreduce(rank.comm(), data, data, 1, GPUWIRE_INT32, GPUWIRE_SUM, stream), words);
}

void foreign_stream(Rank &rank, const Transfer &ring) {
  cuda::Handle foreign = nullptr;
  Stream stream = nullptr;
  cuda::context_create(&foreign, 0, rank.device.ordinal);
  cuda::stream_create(&stream, cuda::stream_non_blocking);
  expect_stream_refused(rank, ring, stream, "context");
  cuda::stream_destroy(stream);
  cuda::context_destroy(foreign);
  cuda::context_set(rank.device.context);
}

void memory_of_another_gpu(Rank &rank, const Transfer &ring) {
  int count = 0;
  cuda::device_count(&count);
  if (count < 2) throw Skip{"needs two GPUs"};
  cuda::Handle other = nullptr;
  void *data = nullptr;
  cuda::primary_retain(&other, 1);
  cuda::context_set(other);
  cuda::allocate(&data, 64);
  cuda::context_set(rank.device.context);
  EXPECT_REFUSED(gpuwire_group_send(ring.group, data, 64, rank.right, 0), "GPU 1|device 1");
  cuda::free(data);
  cuda::primary_release(1);
}

} // namespace

void plan_bad_input(Plan &plan) {
  const auto add = [&](const std::string &name, Abuse abuse) { add_abuse(plan, name, abuse); };
  add("null-handles", null_handles);
  add("null-pointers", null_pointers);
  add("peers", peers_out_of_range);
  add("sizes", impossible_sizes);
  add("overlaps", overlaps);
  add("self-sends", unmatched_self_sends);
  add("out-of-turn", calls_out_of_turn);
  add("timeouts", bad_timeouts);
  add("reductions", bad_reductions);
  if (plan.options.setup.host()) return add("stream", stream_on_host);
  add("past-the-allocation", past_the_allocation);
  add("kinds-of-memory", wrong_kinds_of_memory);
  add("host-transport", gpu_things_on_host_transport);
  add("foreign-stream", foreign_stream);
  add("another-gpu", memory_of_another_gpu);
}

} // namespace suite
