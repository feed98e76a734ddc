// Groups that outlive one of their buffers. The driver knows of a free, so there must be no write to stale memory.
#include "../harness/transfer.hpp"
#include "../parts.hpp"

namespace suite {
namespace {

struct Freed {
  Kind kind;
  bool is_send;
  size_t bytes;
};

/// A ring of three messages each way. One buffer, of the middle message, can be freed.
class FreeableRing {
public:
  FreeableRing(Rank &rank, const Freed &freed) : group(rank.comm()), rank_(rank), freed_(freed) {
    for (int32_t tag = 0; tag < messages; ++tag) {
      const size_t bytes = tag == middle ? freed.bytes : 500;
      for (auto *side : {sends_, receives_}) {
        side[tag].emplace(rank.device, bytes, &side[tag] == &freeable() ? freed.kind : Kind::plain);
      }
      group.send(*sends_[tag], rank.right, tag);
      group.receive(*receives_[tag], rank.left, tag);
    }
    address_ = freeable()->data();
  }

  void run(int round) const {
    for (int tag = 0; tag < messages; ++tag) sends_[tag]->fill_now(hash(rank_.index, tag, round));
    EXPECT_OK(group.post_and_wait(rank_.stream));
    for (int tag = 0; tag < messages; ++tag) receives_[tag]->expect(hash(rank_.left, tag, round));
  }

  void free() {
    freeable().reset();
    // A pool frees in stream order.
    rank_.device.synchronize(rank_.device.side_stream);
  }

  /// Says whether the new buffer has the old one's address.
  bool allocate_again() { return freeable().emplace(rank_.device, freed_.bytes, freed_.kind).data() == address_; }

  /// Only rank 0 tries, so a refused post that took a sequence number would put the ranks out of step.
  void expect_refused(const char *words) const {
    for_each_buffer([](const Buffer &buffer) { buffer.fill_now(Buffer::untouched); });
    rank_.barrier();
    if (rank_.index == 0) {
      for (const auto call : {gpuwire_post, gpuwire_start}) {
        EXPECT_STATUS(call(group, rank_.stream), GPUWIRE_ERR_ARGUMENT);
        if (words) expect_mention(gpuwire_last_error(), words);
      }
    }
    rank_.barrier();
    Transfer(rank_, rank_.comm(), KiB).run();
    rank_.barrier();
    for_each_buffer([](const Buffer &buffer) { buffer.expect(Buffer::untouched); });
  }

  const Group group;

private:
  static constexpr int messages = 3, middle = 1;

  std::optional<Buffer> &freeable() { return (freed_.is_send ? sends_ : receives_)[middle]; }

  void for_each_buffer(void (*action)(const Buffer &)) const {
    for (const auto *side : {sends_, receives_}) {
      for (int tag = 0; tag < messages; ++tag) {
        if (side[tag]) action(*side[tag]);
      }
    }
  }

  Rank &rank_;
  const Freed freed_;
  std::optional<Buffer> sends_[messages], receives_[messages];
  const uint8_t *address_;
};

/// Small messages are packed and large ones are not, so the library holds their addresses in different ways.
void for_each_freed(Kind kind, const std::function<void(const Freed &)> &action) {
  for (const size_t bytes : {size_t{1000}, 3 * MiB}) {
    for (const bool is_send : {false, true}) {
      const During during("freeing a ", is_send ? "send" : "receive", " of ", bytes, " bytes");
      action({kind, is_send, bytes});
    }
  }
}

void committed_is_refused(Rank &rank, Kind kind) {
  for (const bool replaced : {true, false}) {
    for_each_freed(kind, [&](const Freed &freed) {
      FreeableRing ring(rank, freed);
      EXPECT_OK(gpuwire_group_commit(ring.group));
      ring.run(0);
      rank.barrier();
      if (rank.index == 0) ring.free();
      const During during(rank.index == 0 && replaced && ring.allocate_again() ? "its address is in use again"
                                                                               : "its address is unused");
      ring.expect_refused("freed");
    });
  }
}

void uncommitted_is_refused(Rank &rank, Kind kind) {
  for_each_freed(kind, [&](const Freed &freed) {
    FreeableRing ring(rank, freed);
    ring.run(0);
    rank.barrier();
    if (rank.index == 0) ring.free();
    ring.expect_refused(nullptr);
  });
}

void uncommitted_follows_address(Rank &rank, Kind kind) {
  bool tested = false;
  for_each_freed(kind, [&](const Freed &freed) {
    FreeableRing ring(rank, freed);
    ring.run(0);
    rank.barrier();
    if (rank.index == 0) ring.free();
    if (!rank.true_everywhere(rank.index != 0 || ring.allocate_again())) return;
    ring.run(1);
    tested = true;
  });
  if (!tested) throw Skip{"the allocator never gave the same address again"};
}

} // namespace

void plan_freed_buffers(Plan &plan) {
  if (!plan.options.setup.gpu()) return;
  for (const Kind kind : all_kinds) {
    const std::string name = text("freed/", name_of(kind));
    plan.add(name + "/committed", [kind](Rank &rank) { committed_is_refused(rank, kind); });
    plan.add(name + "/uncommitted", [kind](Rank &rank) { uncommitted_is_refused(rank, kind); });
    plan.add(name + "/uncommitted/allocated-again", [kind](Rank &rank) { uncommitted_follows_address(rank, kind); });
  }
}

} // namespace suite
