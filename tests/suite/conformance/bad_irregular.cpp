// Bad input to messages with index lists and counts.
#include "../parts.hpp"
#include "abuse.hpp"

namespace suite {
namespace {

using Indices = std::vector<int64_t>;

/// Adds messages on one array, whose first word serves as a count. Nothing may write to it.
class Adder {
public:
  static constexpr size_t length = 100;

  Adder(Rank &rank, gpuwire_group *group)
      : memory(rank.device, 8 + 8 * length), count(reinterpret_cast<int64_t *>(memory.data())),
        data(memory.data() + 8), peer(rank.right), group_(group) {}
  ~Adder() { memory.expect(Buffer::untouched); }

  gpuwire_status send(const Indices &indices) const {
    return gpuwire_group_send_indexed(group_, data, 8, length, indices.data(), indices.size(), peer, 0);
  }
  gpuwire_status receive(const Indices &indices) const {
    return gpuwire_group_recv_indexed(group_, data, 8, length, indices.data(), indices.size(), peer, 0);
  }
  gpuwire_status accumulate(const Indices &indices, int32_t type = GPUWIRE_INT64, int32_t op = GPUWIRE_SUM) const {
    return gpuwire_group_accumulate_indexed(group_, data, type, op, length, indices.data(), indices.size(), peer, 0);
  }

  /// Both directions must refuse these arguments.
  void refuse_counted(void *array, size_t bytes, size_t capacity, void *word, const std::string &words) const {
    auto *at = static_cast<int64_t *>(word);
    EXPECT_REFUSED(gpuwire_group_send_counted(group_, array, bytes, capacity, at, peer, 0), words);
    EXPECT_REFUSED(gpuwire_group_recv_counted(group_, array, bytes, capacity, at, peer, 0), words);
  }
  /// All three calls must.
  void refuse_indexed(void *array, size_t elements, const void *list, size_t listed, const std::string &words) const {
    const auto *at = static_cast<const int64_t *>(list);
    EXPECT_REFUSED(gpuwire_group_send_indexed(group_, array, 8, elements, at, listed, peer, 0), words);
    EXPECT_REFUSED(gpuwire_group_recv_indexed(group_, array, 8, elements, at, listed, peer, 0), words);
    EXPECT_REFUSED(
        gpuwire_group_accumulate_indexed(group_, array, GPUWIRE_INT64, GPUWIRE_MAX, elements, at, listed, peer, 0),
        words);
  }

  const Buffer memory;
  int64_t *const count;
  uint8_t *const data;
  int peer;

private:
  gpuwire_group *group_;
};

void bad_indices(Rank &rank, const Transfer &ring) {
  const Adder add(rank, ring.group);
  for (const int64_t index : {int64_t{-1}, int64_t{Adder::length}, INT64_MAX, INT64_MIN, int64_t{1} << 61}) {
    const int64_t indices[] = {0, 99, index};
    add.refuse_indexed(add.data, Adder::length, indices, 3, text("indices[2] is ", index));
  }
  const int64_t zero = 0;
  add.refuse_indexed(nullptr, 0, &zero, 1, "indices[0] is 0");
  EXPECT_REFUSED(add.receive({5, 9, 2, 9}), "indices[1] and indices[3]");
  EXPECT_REFUSED(add.receive({1, 2, 2}), "indices[1] and indices[2]");
}

void bad_irregular_arguments(Rank &rank, const Transfer &ring) {
  Adder add(rank, ring.group);
  const int64_t indices[2] = {0, 1};
  add.refuse_counted(nullptr, 8, 1, add.count, "null");
  add.refuse_counted(add.data, 8, 1, nullptr, "`count`");
  add.refuse_counted(add.data, 8, 1, add.data + 12, "align");
  add.refuse_counted(add.data, 0, 1, add.count, "element_bytes");
  add.refuse_counted(add.data, 8, SIZE_MAX / 8 + 2, add.count, "overflow");
  add.refuse_counted(add.data, size_t{1} << 32, size_t{1} << 32, add.count, "overflow");
  add.refuse_indexed(nullptr, 2, indices, 2, "null");
  add.refuse_indexed(add.data, 2, nullptr, 2, "`indices`");
  add.refuse_indexed(add.data, 2, reinterpret_cast<const uint8_t *>(indices) + 4, 1, "align");
  add.refuse_indexed(add.data, SIZE_MAX / 8 + 2, indices, 2, "overflow");
  add.refuse_indexed(add.data, 2, indices, SIZE_MAX / 8 + 2, "overflow");
  EXPECT_REFUSED(gpuwire_group_send_indexed(ring.group, add.data, 0, 2, indices, 2, add.peer, 0), "element_bytes");
  EXPECT_REFUSED(
      gpuwire_group_accumulate_indexed(ring.group, add.data + 4, GPUWIRE_FLOAT64, GPUWIRE_SUM, 2, indices, 2, 0, 0),
      "align");
  for (const int32_t type : {0, 6}) EXPECT_REFUSED(add.accumulate({0}, type), "type");
  for (const int32_t op : {0, 4}) EXPECT_REFUSED(add.accumulate({0}, GPUWIRE_INT64, op), "op");
  add.peer = rank.size;
  add.refuse_counted(add.data, 8, 1, add.count, text(rank.size));
  add.refuse_indexed(add.data, 2, indices, 2, text(rank.size));

  // With no peer, only a count that is to be cleared is looked at.
  add.peer = GPUWIRE_NO_PEER;
  EXPECT_OK(gpuwire_group_send_counted(ring.group, nullptr, 8, 5, nullptr, add.peer, 0));
  EXPECT_OK(gpuwire_group_recv_counted(ring.group, nullptr, 8, 5, nullptr, add.peer, 0));
  EXPECT_OK(gpuwire_group_recv_indexed(ring.group, nullptr, 8, 5, nullptr, 3, add.peer, 0));
  auto *crooked = reinterpret_cast<int64_t *>(add.data + 4);
  EXPECT_REFUSED(gpuwire_group_recv_counted(ring.group, nullptr, 8, 5, crooked, add.peer, 0), "align");

  const Adder to_nothing(rank, nullptr);
  to_nothing.refuse_counted(add.data, 8, 1, add.count, "null");
  to_nothing.refuse_indexed(add.data, 2, indices, 2, "null");
  const Group committed(rank.comm());
  committed.commit_if(true);
  const Adder too_late(rank, committed);
  too_late.refuse_counted(add.data, 8, 1, add.count, "commit");
  too_late.refuse_indexed(add.data, 2, indices, 2, "commit");
}

void irregular_overlaps(Rank &rank, const Transfer &) {
  const Group group(rank.comm());
  const Adder add(rank, group);
  const auto refuse = [&](std::initializer_list<gpuwire_status> additions, const char *words = "overlap") {
    for (const gpuwire_status status : additions) expect_status(status, GPUWIRE_OK);
    expect_unposted(rank, group, words);
  };
  // Ten elements from `first` on.
  const auto counted = [&](auto call, size_t first, int64_t *count, int peer) {
    return call(group, add.data + 8 * first, 8, 10, count, peer, 0);
  };
  const auto send = gpuwire_group_send_counted;
  const auto receive = gpuwire_group_recv_counted;
  const int peer = add.peer;
  refuse({add.receive({1, 7}), add.receive({7, 2})}, "overlaps element 7 of the receive");
  refuse({add.send({1, 7}), add.receive({7, 2})});
  refuse({add.accumulate({1, 7}), add.receive({7, 2})});
  refuse({add.accumulate({1}), add.accumulate({3}, GPUWIRE_FLOAT32)});
  refuse({add.accumulate({9}), gpuwire_group_recv(group, add.data + 79, 8, peer, 0)});
  refuse({counted(receive, 0, add.count, peer), add.send({9})});
  refuse({counted(receive, 0, add.count + 10, peer)});
  refuse({counted(receive, 0, add.count, peer), counted(receive, 10, add.count, peer)});
  refuse({counted(send, 0, add.count, peer), counted(receive, 10, add.count, peer)}, "overlaps the count of the send");
  refuse({counted(send, 0, add.count, peer), counted(receive, 10, add.count, GPUWIRE_NO_PEER)},
         "the count of the receive from no peer");
  refuse({counted(send, 0, add.count + 51, peer), add.receive({50})});
  refuse({counted(send, 0, add.count, rank.index), gpuwire_group_recv(group, add.data + 80, 80, rank.index, 0)},
         "itself|self");
}

void irregular_in_wrong_memory(Rank &rank, const Transfer &ring) {
  const Adder add(rank, ring.group);
  Indices pageable(2);
  add.refuse_indexed(add.data, 2, add.count, 1, "host memory");
  const Memory exact(rank.device, 2 * MiB);
  add.refuse_indexed(exact.data(), 2 * MiB / 8 + 1, pageable.data(), 1, "allocation");
  add.refuse_counted(exact.data(), 8, 2 * MiB / 8 + 1, add.count, "allocation");
  int addressable = 0;
  cuda::device_attribute(&addressable, cuda::attribute_pageable_memory_access, rank.device.ordinal);
  if (!addressable) {
    add.refuse_counted(add.data, 8, 1, pageable.data(), "`count`");
    add.refuse_counted(pageable.data(), 8, 1, add.count, "host memory");
    add.refuse_indexed(pageable.data(), 2, pageable.data(), 1, "host memory");
    EXPECT_REFUSED(gpuwire_group_recv_counted(ring.group, nullptr, 8, 1, pageable.data(), GPUWIRE_NO_PEER, 0), "host");
  }

  gpuwire_config config = rank.creation().config;
  config.transport = GPUWIRE_TRANSPORT_HOST;
  const Comm host = rank.create_alone(config);
  const Group group(host);
  Adder on_host(rank, group);
  on_host.peer = 0;
  on_host.refuse_counted(pageable.data(), 8, 1, add.count, "`count`");
  on_host.refuse_counted(add.data, 8, 1, pageable.data(), "device memory");
  on_host.refuse_indexed(add.data, 2, pageable.data(), 1, "device memory");
}

void freed_counts_and_arrays(Rank &rank, const Transfer &) {
  const int64_t index = 0;
  const int self = rank.index;
  enum { sent, sent_count, received, received_count, cleared_count, gathered, accumulated, buffers };
  for (int freed = 0; freed < buffers; ++freed) {
    const During during("freeing buffer ", freed);
    std::optional<Buffer> memory[buffers];
    for (auto &buffer : memory) buffer.emplace(rank.device, 8);
    const auto at = [&](int which) { return reinterpret_cast<int64_t *>(memory[which]->data()); };
    const Group group(rank.comm());
    EXPECT_OK(gpuwire_group_send_counted(group, at(sent), 8, 1, at(sent_count), self, 0));
    EXPECT_OK(gpuwire_group_recv_counted(group, at(received), 8, 1, at(received_count), self, 0));
    EXPECT_OK(gpuwire_group_recv_counted(group, nullptr, 8, 1, at(cleared_count), GPUWIRE_NO_PEER, 0));
    EXPECT_OK(gpuwire_group_send_indexed(group, at(gathered), 8, 1, &index, 1, self, 1));
    EXPECT_OK(
        gpuwire_group_accumulate_indexed(group, at(accumulated), GPUWIRE_INT64, GPUWIRE_SUM, 1, &index, 1, self, 1));
    group.commit_if(true);
    memory[freed].reset();
    EXPECT_REFUSED(gpuwire_post(group, rank.stream), "freed");
    for (const auto &buffer : memory) {
      if (buffer) buffer->expect(Buffer::untouched);
    }
  }
}

} // namespace

void plan_bad_irregular(Plan &plan) {
  add_abuse(plan, "irregular/indices", bad_indices);
  add_abuse(plan, "irregular/arguments", bad_irregular_arguments);
  add_abuse(plan, "irregular/overlaps", irregular_overlaps);
  if (plan.options.setup.host()) return;
  add_abuse(plan, "irregular/kinds-of-memory", irregular_in_wrong_memory);
  add_abuse(plan, "irregular/freed", freed_counts_and_arrays);
}

} // namespace suite
