// Every kind of memory, and memory that comes and goes.
#include "../harness/exchange.hpp"
#include "../harness/process.hpp"
#include "../harness/reduction.hpp"
#include "../parts.hpp"

namespace suite {
namespace {

void into_every_kind(Rank &rank, Kind kind, bool committed) {
  const Buffer small(rank.device, 1001, kind), large(rank.device, 3 * MiB + 8, kind);
  std::deque<Buffer> targets;
  const Group group(rank.comm());
  for (const Kind target_kind : all_kinds) {
    for (const Buffer *source : {&small, &large}) {
      group.send(*source, rank.right);
      group.receive(targets.emplace_back(rank.device, source->size(), target_kind), rank.left);
    }
  }
  group.commit_if(committed);
  for (int round = 0; round < 2; ++round) {
    for (const Buffer *source : {&small, &large}) source->fill(hash(rank.index, source->size(), round), rank.stream);
    EXPECT_OK(group.post_and_wait(rank.stream));
    for (size_t target = 0; target < targets.size(); ++target) {
      const During during("a message into ", name_of(all_kinds[target / 2]), " memory");
      targets[target].expect(hash(rank.left, targets[target].size(), round));
    }
  }

  Exchange strided(rank, rank.comm(), kind);
  strided.send(rank.right, 0, {8, {100, 30}, {-24, 4096}});
  strided.receive(rank.left, 0, {12, {2000}, {13}});
  strided.run(committed, 1);
}

// Neighbours use different kinds.
void reductions_in_every_kind(Rank &rank) {
  for (size_t round = 0; round < std::size(all_kinds); ++round) {
    for (const size_t count : {3, 300000}) {
      Reduction reduction{count};
      reduction.kind = all_kinds[(round + rank.index) % std::size(all_kinds)];
      EXPECT_OK(Reducer(rank, rank.comm(), reduction).attempt(static_cast<int>(round)));
    }
  }
}

void same_address_again(Rank &rank, bool committed) {
  const uint8_t *last_address = nullptr;
  int repeats = 0;
  for (int round = 0; round < 6; ++round) {
    const Transfer ring(rank, rank.comm(), 4 * MiB);
    repeats += ring.out.data() == last_address;
    last_address = ring.out.data();
    ring.group.commit_if(committed);
    ring.run(round);
  }
  const bool repeated = repeats > 0;
  if (rank.same_everywhere(repeated) && !repeated) throw Skip{"the allocator never gave the same address again"};
}

// A repeated collective is spared most checks.
void collective_on_freed_memory(Rank &rank) {
  for (const int freed : {0, 1}) {
    std::optional<Memory> operands[2];
    for (auto &operand : operands) operand.emplace(rank.device, 4 * MiB);
    void *in = operands[0]->data(), *out = operands[1]->data();
    const auto sum = [&] { return gpuwire_allreduce(rank.comm(), in, out, 1, GPUWIRE_INT32, GPUWIRE_SUM, rank.stream); };
    for (int round = 0; round < 2; ++round) EXPECT_OK(sum());
    EXPECT_OK(gpuwire_wait_stream(rank.comm(), rank.stream));
    operands[freed].reset();
    EXPECT_STATUS(sum(), GPUWIRE_ERR_ARGUMENT);
    expect_mention(gpuwire_last_error(), "freed");
  }
}

void device_memory_where_pinned_was(Rank &rank) {
  constexpr size_t bytes = 4 * MiB;
  std::optional<Memory> memory(std::in_place, rank.device, bytes, Kind::pinned);
  uint8_t *address = memory->data();
  const auto sum = [&] { return gpuwire_allreduce_host(rank.comm(), address, address, 1, GPUWIRE_INT32, GPUWIRE_SUM); };
  for (int round = 0; round < 2; ++round) EXPECT_OK(sum());
  memory.emplace(rank.device, bytes, Kind::plain);
  if (address < memory->data() || address >= memory->data() + bytes) throw Skip{"the allocator gave another address"};
  EXPECT_STATUS(sum(), GPUWIRE_ERR_ARGUMENT);
  expect_mention(gpuwire_last_error(), "device memory");
}

// The library may refuse the stale group or follow the address, but the old bytes must not arrive.
void reallocated_under_commit(Rank &rank) {
  constexpr size_t bytes = 4 * MiB;
  const Buffer in(rank.device, bytes);
  std::optional<Buffer> out(std::in_place, rank.device, bytes);
  const Group group(rank.comm());
  const auto commit = [&] {
    EXPECT_OK(gpuwire_group_clear(group));
    group.send(*out, rank.right);
    group.receive(in, rank.left);
    EXPECT_OK(gpuwire_group_commit(group));
  };
  commit();
  EXPECT_OK(group.post_and_wait(rank.stream));

  const uint8_t *address = out->data();
  out.emplace(rank.device, bytes);
  const bool moved = out->data() != address;
  if (!rank.same_everywhere(moved) || moved) throw Skip{"the allocator gave another address"};
  out->fill_now(hash(rank.seed, rank.index));
  const gpuwire_status status = TRACED(gpuwire_post(group, rank.stream));
  EXPECT(rank.same_everywhere(status), "only some ranks refused the group");
  if (status != GPUWIRE_OK) {
    EXPECT_REFUSED(status, "commit");
    commit();
    EXPECT_OK(gpuwire_post(group, rank.stream));
  }
  EXPECT_OK(gpuwire_wait(group));
  in.expect(hash(rank.seed, rank.left));
}

double growth_per_round(Rank &rank, size_t bytes, bool committed) {
  const int rounds = rank.device.is_stand_in() ? 20 : std::max(20, rank.options.rounds(1000, 1000, 40));
  const Buffer in(rank.device, bytes);
  GrowthMeter meter(rank.device, rounds);
  // Two ranks show a pile as well as many, and wait less for their turns on the GPU.
  const int peer = rank.index < 2 ? 1 - rank.index : GPUWIRE_NO_PEER;
  gpuwire_comm *comm = rank.comm();
  for (int round = 0; round < rounds && peer != GPUWIRE_NO_PEER; ++round) {
    const Memory out(rank.device, bytes);
    const Group group(comm);
    EXPECT_OK(gpuwire_group_send(group, out.data(), bytes, peer, 0));
    group.receive(in, peer);
    group.commit_if(committed);
    rank.device.fill(out.data(), bytes, message_key(rank, rank.index, peer, round), rank.stream);
    EXPECT_OK(group.post_and_wait(rank.stream));
    in.expect(message_key(rank, peer, rank.index, round));
    meter.after_round(round);
  }
  return std::max(meter.host_bytes_per_round(), meter.device_bytes_per_round());
}

void nothing_piles_up(Rank &rank, bool committed) {
  constexpr size_t bytes = 2 * MiB;
  double growth = 0;
  // Free memory is the whole GPU's. A leak shows in every attempt, and another job that is starting does not.
  for (int attempt = 0; attempt < 3; ++attempt) {
    growth = growth_per_round(rank, bytes, committed);
    const bool level = growth < bytes / 2;
    if (rank.same_everywhere(level) && level) break;
    sleep_for(0.5);
  }
  rank.measured("growth per round", growth / KiB, "KiB");
  EXPECT(growth < bytes / 2, "memory grows by ", growth, " bytes a round");
}

} // namespace

void plan_memory(Plan &plan) {
  if (plan.options.setup.gpu()) {
    for (const Kind kind : all_kinds) {
      plan.add_both(text("memory/from-", name_of(kind)),
                    [kind](Rank &rank, bool committed) { into_every_kind(rank, kind, committed); });
    }
    plan.add("memory/collective-on-freed", collective_on_freed_memory).with_ranks(1);
    plan.add("memory/device-where-pinned-was", device_memory_where_pinned_was).with_ranks(1);
    plan.add("memory/reductions", reductions_in_every_kind);
  }
  plan.add_both("memory/same-address-again", same_address_again);
  plan.add("memory/reallocated-under-commit", reallocated_under_commit);
  plan.add_both("memory/nothing-piles-up", nothing_piles_up);
}

} // namespace suite
