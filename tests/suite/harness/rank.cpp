#include "rank.hpp"

#include "with_mpi.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstring>

namespace suite {
namespace {

/// Waits for other ranks need no bound of their own: the runner watches the whole case.
constexpr double until_killed = INFINITY;

/// An application would wait for other ranks in MPI.
template <class Condition> void await_in_mpi(Condition condition) {
  eventually(until_killed, [&] { return condition() || (progress_mpi(), false); });
}

/// Like `eventually`, but a long gap between two looks is a suspension, and is not counted, as in the library.
template <class Condition> void await_in_running_time(double seconds, Condition condition) {
  constexpr double longest_gap = 0.3;
  double last_look = now();
  eventually(until_killed, [&] {
    const double look = now(), gap = look - std::exchange(last_look, look);
    if (gap <= longest_gap) seconds -= gap;
    progress_mpi();
    return condition() || seconds < 0;
  });
}

} // namespace

void Comm::destroy() {
  EXPECT_OK(gpuwire_destroy(&handle));
  EXPECT(!handle, "destroy left the handle set");
}

std::string report_of(const gpuwire_comm *comm) {
  std::string report(64 * KiB, '\0');
  report.resize(std::min(report.size() - 1, gpuwire_report(comm, report.data(), report.size())));
  return report;
}

Rank::Rank(const Options &run_options, SharedBlock &shared, const Case &test, int own_index, Device &own_device,
           Comm &kept)
    : options(run_options), setup(options.setup), device(own_device), stream(device.stream), index(own_index),
      size(test.ranks), left((index + size - 1) % size), right((index + 1) % size),
      seed(hash(options.seed, hash_bytes(test.name.data(), test.name.size()))), shared_(shared),
      progress_(shared.slots[index].progress), kept_(kept) {}

gpuwire_comm *Rank::comm() {
  if (!kept_.handle) {
    Comm created = create();
    EXPECT_OK(gpuwire_warm_up_all(created));
    std::swap(kept_.handle, created.handle);
  }
  return kept_;
}

Creation Rank::creation() const {
  Creation creation;
  creation.config.struct_size = sizeof creation.config;
  creation.config.timeout_s = 2 * patience();
  creation.config.mpi = mpi_table();
  creation.claimed_rank = index;
  return creation;
}

bool Rank::absent_from_create(int rank) const {
  const Progress &other = shared_.slots[rank].progress;
  return other.gone || other.left_create == creation_stamp_;
}

bool Rank::others_reached(int call) const {
  for (int rank = 0; rank < size; ++rank) {
    const bool reached = shared_.slots[rank].progress.sum_stamps[call % 2] == creation_stamp_ + call;
    if (rank != index && !reached && !absent_from_create(rank)) return false;
  }
  return true;
}

// Two halves suffice: a rank can be one call ahead of another, but not two.
int32_t Rank::sum(uint64_t *words, size_t count, double timeout_s, int call) {
  if (count > RankSlot::max_words) fail(text("the callback got ", count, " words, more than the suite has room for"));
  const int half = call % 2;
  const uint64_t stamp = creation_stamp_ + call;
  std::copy_n(words, count, shared_.slots[index].words[half]);
  progress_.word_counts[half] = count;
  progress_.sum_stamps[half] = stamp;

  await_in_running_time(timeout_s, [&] { return others_reached(call); });
  std::fill_n(words, count, 0);
  for (int rank = 0; rank < size; ++rank) {
    const RankSlot &slot = shared_.slots[rank];
    if (slot.progress.sum_stamps[half] != stamp) return 1;
    if (slot.progress.word_counts[half] != count) fail(text("the ranks' counts differ in call ", call));
    for (size_t word = 0; word < count; ++word) words[word] += slot.words[half][word];
  }
  return 0;
}

void Rank::attempt(Creation &creation) {
  struct Call {
    Rank &rank;
    Creation &creation;
    std::thread::id thread;
    bool failed;
  } call{*this, creation, std::this_thread::get_id(), false};

  const auto callback = [](uint64_t *words, size_t count, double timeout_s, void *user) -> int32_t {
    Call &state = *static_cast<Call *>(user);
    if (std::this_thread::get_id() != state.thread) fail("the callback was called on another thread");
    if (state.failed) fail("the callback was called again after it had failed");
    if (!(timeout_s > 0)) fail(text("the callback was given a timeout of ", timeout_s));
    const int number = state.creation.calls++;
    const auto real = [&] { return state.rank.sum(words, count, timeout_s, number); };
    const int32_t result = state.creation.intercept ? state.creation.intercept(number, real) : real();
    state.failed = result != 0;
    return result;
  };

  barrier();
  creation_stamp_ = progress_.barriers << 16;
  creation.calls = 0;
  const gpuwire_config *config = creation.null_config ? nullptr : &creation.config;
  creation.status = TRACED(creation.create(creation.claimed_rank, size, callback, &call, config, &creation.comm));
  withdraw_from_create();
  EXPECT((creation.status == GPUWIRE_OK) == (creation.comm != nullptr), "create's handle and status disagree");
}

Comm Rank::create(Creation creation) {
  attempt(creation);
  if (creation.status == GPUWIRE_ERR_UNSUPPORTED && setup.nccl()) stop_rank(State::unavailable, gpuwire_last_error());
  EXPECT_OK(creation.status);
  EXPECT_EQUAL(gpuwire_transport(creation.comm), setup.transport_of(size));
  EXPECT(same_everywhere(creation.calls), "the callback was not called equally often on all ranks");
  return Comm(creation.comm);
}

Comm Rank::create_alone(gpuwire_config config) {
  config.mpi = nullptr;
  if (setup.mpi() && config.transport == GPUWIRE_TRANSPORT_AUTO) config.transport = setup.gpu() ? GPUWIRE_TRANSPORT_IPC : GPUWIRE_TRANSPORT_HOST;
  const auto sum_of_one = [](uint64_t *, size_t, double, void *) -> int32_t { return 0; };
  Comm alone;
  EXPECT_OK(gpuwire_create(0, 1, sum_of_one, nullptr, &config, &alone.handle));
  return alone;
}

std::string Rank::expect_refusal(Creation creation, gpuwire_status status) {
  attempt(creation);
  EXPECT_STATUS(creation.status, status);
  const std::string words = gpuwire_last_error();
  EXPECT(same_everywhere(hash(hash_bytes(words.data(), words.size()), gpuwire_last_culprit())),
         "the ranks' verdicts differ; this one blames ", gpuwire_last_culprit(), ": ", words);
  EXPECT(same_everywhere(creation.calls), "the callback was not called equally often on all ranks");
  return words;
}

void Rank::barrier(const std::function<void()> &meanwhile) {
  const uint64_t number = ++progress_.barriers;
  for (int rank = 0; rank < size; ++rank) {
    const Progress &other = shared_.slots[rank].progress;
    await_in_mpi([&] { return other.barriers >= number || other.gone || (meanwhile(), false); });
  }
}

bool Rank::any_has_ended() const {
  return std::any_of(shared_.slots, shared_.slots + size, [](const RankSlot &slot) { return slot.progress.announced_end != 0; });
}

bool Rank::same_everywhere(uint64_t value) {
  progress_.compared = value;
  barrier();
  const bool same = std::all_of(shared_.slots, shared_.slots + size, [&](const RankSlot &slot) {
    return slot.progress.gone || slot.progress.compared == value;
  });
  barrier();
  return same;
}

void Rank::mark(Mark mark) {
  double never = 0;
  shared_.marks.first_at[static_cast<int>(mark)].compare_exchange_strong(never, now());
  ++shared_.marks.times[static_cast<int>(mark)];
}

double Rank::await(Mark mark, int times) {
  await_in_mpi([&] { return marked(mark, times); });
  return shared_.marks.first_at[static_cast<int>(mark)];
}

void Rank::await_end_of(int rank) {
  eventually(until_killed, [&] { return shared_.slots[rank].progress.gone.load(); });
}

void Rank::suspend_job(double seconds, std::initializer_list<int> killed) {
  Suspension &request = shared_.suspension;
  request.killed_ranks = 0;
  for (const int rank : killed) request.killed_ranks |= uint64_t{1} << rank;
  request.seconds = seconds;
  eventually(until_killed, [&] { return request.seconds == 0; });
}

void Rank::measured(const char *label, double value, const char *unit) {
  for (Figure &figure : progress_.figures) {
    if (figure.label[0] && std::strcmp(figure.label, label) != 0) continue;
    figure.value = figure.label[0] ? std::max(figure.value, value) : value;
    store_text(figure.label, label);
    store_text(figure.unit, unit);
    return;
  }
  fail("too many figures in one case");
}

void Rank::expect_within(const char *label, double start, double limit) {
  const double taken = now() - start;
  measured(label, taken, "s");
  if (taken > limit + options.slack) fail(text(label, " after ", taken, " s; the limit is ", limit + options.slack));
}

void Rank::announce_exit(int status) { progress_.announced_end = 1 + W_EXITCODE(status, 0); }

void Rank::die_by_sigkill() {
  progress_.announced_end = 1 + W_EXITCODE(0, SIGKILL);
  kill(getpid(), SIGKILL);
  for (;;) pause();
}

} // namespace suite
