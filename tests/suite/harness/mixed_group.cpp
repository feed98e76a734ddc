#include "mixed_group.hpp"

namespace suite {

MixedGroup::MixedGroup(Rank &rank, gpuwire_comm *comm, Traffic all, bool committed, Kind kind)
    : Operation(rank, comm, false), traffic(std::move(all)), memory(device_, traffic.bytes_of(rank.index), kind),
      group(comm) {
  rebuild(committed);
}

gpuwire_status MixedGroup::add(const Traffic::Part &part, bool is_send, int peer, int32_t tag) const {
  const Layout &layout = part.layout;
  const size_t bytes = layout.element_bytes, length = layout.extents[0], listed = part.indices.size();
  uint8_t *data = length > 0 ? memory.data() + part.origin : nullptr;
  auto *count = reinterpret_cast<int64_t *>(memory.data() + part.count_at);
  // The library must have taken a copy by the time that this one is spoilt.
  std::vector<int64_t> indices = part.indices;
  const auto call = [&](auto send, auto receive, auto... arguments) {
    const gpuwire_status status =
        is_send ? send(group, data, arguments..., peer, tag) : receive(group, data, arguments..., peer, tag);
    std::fill(indices.begin(), indices.end(), -1);
    return status;
  };
  switch (part.form) {
  case Traffic::Form::contiguous: return call(gpuwire_group_send, gpuwire_group_recv, layout.bytes());
  case Traffic::Form::strided:
    return call(gpuwire_group_send_strided, gpuwire_group_recv_strided, bytes, 1, layout.extents.data(),
                layout.strides.data());
  case Traffic::Form::indexed:
    return call(gpuwire_group_send_indexed, gpuwire_group_recv_indexed, bytes, length, indices.data(), listed);
  case Traffic::Form::counted:
    return call(gpuwire_group_send_counted, gpuwire_group_recv_counted, bytes, length, count);
  case Traffic::Form::accumulated: break;
  }
  return gpuwire_group_accumulate_indexed(group, data, part.type, part.op, length, indices.data(), listed, peer, tag);
}

void MixedGroup::rebuild(bool committed) {
  EXPECT_OK(gpuwire_group_clear(group));
  for (const auto &[path, sent, received] : traffic.messages()) {
    if (path.sender == rank_.index) EXPECT_OK(add(sent, true, path.receiver, path.tag));
    if (path.receiver == rank_.index) EXPECT_OK(add(received, false, path.sender, path.tag));
  }
  group.commit_if(committed);
}

void MixedGroup::prepare(int round) {
  device_.copy_now(memory.data(), traffic.image(rank_.index, round, 0).data(), memory.size());
}

void MixedGroup::expect_image(const Buffer &copy, int round, int posts) const {
  const Traffic::Image expected = traffic.image(rank_.index, round, posts);
  Traffic::Image found(copy.size());
  device_.copy_now(found.data(), copy.data(), found.size());
  if (found != expected) {
    const size_t offset = std::mismatch(found.begin(), found.end(), expected.begin()).first - found.begin();
    fail(text("after OK in round ", round, ", a byte is wrong at ", traffic.describe(rank_.index, offset)));
  }
  expect_guards();
}

Traffic ring_traffic(const Rank &rank, size_t elements) {
  Traffic traffic(rank.seed, rank.size);
  for (int left = 0; left < rank.size; ++left) {
    const int right = (left + 1) % rank.size;
    traffic.add_counted({left, right}, 24, elements);
    traffic.add_plain({left, right}, 8, elements, Traffic::Form::indexed, Traffic::Form::indexed);
    traffic.add_accumulated({left, right}, GPUWIRE_FLOAT64, GPUWIRE_SUM, elements);
    traffic.add_accumulated({right, left}, GPUWIRE_FLOAT64, GPUWIRE_SUM, elements);
  }
  return traffic;
}

} // namespace suite
