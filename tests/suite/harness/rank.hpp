// What a case's body gets: its number, its device, communicators, and ways to synchronise with the other ranks
// that do not go through the library.
#pragma once

#include "device.hpp"
#include "expect.hpp"
#include "plan.hpp"

#include <utility>

namespace suite {

class Comm {
public:
  explicit Comm(gpuwire_comm *adopted = nullptr) : handle(adopted) {}
  Comm(Comm &&other) noexcept : handle(std::exchange(other.handle, nullptr)) {}
  ~Comm() {
    if (handle) destroy();
  }
  void destroy();
  operator gpuwire_comm *() const { return handle; }

  gpuwire_comm *handle;
};

std::string report_of(const gpuwire_comm *comm);

/// One call of gpuwire_create, and the ways in which a case may bend it.
struct Creation {
  /// Stands in for the callback's `call`-th call, and may run the real one.
  using Interceptor = std::function<int32_t(int call, const std::function<int32_t()> &sum)>;

  gpuwire_config config{};
  bool null_config = false;
  int claimed_rank = 0;
  Interceptor intercept;
  decltype(&gpuwire_create) create = gpuwire_create;

  gpuwire_status status = GPUWIRE_OK;
  gpuwire_comm *comm = nullptr;
  int calls = 0;
};

/// Thrown in a case that cannot run here, at a point where no other rank waits for this one.
struct Skip {
  std::string reason;
};

class Rank {
public:
  Rank(const Options &run_options, SharedBlock &shared, const Case &test, int own_index, Device &own_device,
       Comm &kept);

  const Options &options;
  const Setup &setup;
  Device &device;
  const Stream stream;
  const int index, size;
  /// Neighbours on a ring.
  const int left, right;
  /// The same on all ranks, and different in each case.
  const uint64_t seed;

  /// The other one of a pair; with an odd number of ranks, the last is its own.
  int partner() const { return (index ^ 1) < size ? index ^ 1 : index; }
  pid_t pid_of(int rank) const { return shared_.slots[rank].pid; }
  /// A timeout that a healthy exchange does not reach.
  double patience() const { return 15 + 2 * options.slack; }

  /// A warmed-up communicator that lives from case to case. The case must leave it healthy and idle.
  gpuwire_comm *comm();
  /// The functions that create are collective.
  Creation creation() const;
  void attempt(Creation &creation);
  Comm create(Creation creation);
  Comm create() { return create(creation()); }
  /// A communicator of this rank alone.
  Comm create_alone(gpuwire_config config);
  /// Create must give `status` on every rank, with the same culprit and the same words, which are returned.
  std::string expect_refusal(Creation creation, gpuwire_status status);

  /// Ranks that have ended as announced count as present.
  void barrier(const std::function<void()> &meanwhile = [] {});
  /// Whether some rank has announced its end.
  bool any_has_ended() const;
  bool same_everywhere(uint64_t value);
  bool true_everywhere(bool value) { return same_everywhere(value) && value; }
  void mark(Mark mark);
  /// Waits until `mark` has been made `times` times, and returns when it was first made.
  double await(Mark mark, int times = 1);
  bool marked(Mark mark, int times = 1) const { return shared_.marks.times[static_cast<int>(mark)] >= times; }
  void await_end_of(int rank);
  /// For an interceptor: whether every other rank has entered the callback's `call`-th call, or left create.
  bool others_reached(int call) const;
  /// For an interceptor: makes the others' callbacks fail now, as they would after their timeout.
  void withdraw_from_create() { progress_.left_create = creation_stamp_; }

  /// Stops every rank, this one too, and returns once they run again. Those in `killed` die while all are stopped.
  void suspend_job(double seconds, std::initializer_list<int> killed = {});
  /// When the last suspension ended, or zero.
  double resumed_at() const { return shared_.suspension.resumed_at; }
  /// For a forked child that may outlive its case.
  bool case_is_over() const { return shared_.case_index != case_index_ || shared_.closing; }

  /// Shows a figure on the case's line.
  void measured(const char *label, double value, const char *unit);
  /// Checks, and shows, the time since `start`.
  void expect_within(const char *label, double start, double limit);

  void announce_exit(int status);
  [[noreturn]] void die_by_sigkill();

private:
  int32_t sum(uint64_t *words, size_t count, double timeout_s, int call);
  bool absent_from_create(int rank) const;

  SharedBlock &shared_;
  Progress &progress_;
  Comm &kept_;
  const size_t case_index_ = shared_.case_index;
  uint64_t creation_stamp_ = 0;
};

} // namespace suite
