// The shared memory through which the runner and the ranks of a case talk, apart from the library.
#pragma once

#include "options.hpp"

#include <sys/types.h>

#include <atomic>
#include <cstdio>

namespace suite {

/// The descriptor on which a rank's process has the shared block.
inline int shared_descriptor = 3;

enum class State : uint32_t { running, passed, skipped, failed, unavailable };

/// Moments of a case that other ranks wait for, or measure time from.
enum class Mark { fault, posted, noticed, released, count };

struct Figure {
  char label[24];
  double value;
  char unit[8];
};

/// What one rank says about the current case. All zero when a case begins.
struct Progress {
  std::atomic<State> state;
  std::atomic<bool> gone;          // set by the runner, for an end that the rank had announced
  std::atomic<int> announced_end;  // how the process means to end: 1 + its wait status
  std::atomic<double> ended_at;
  std::atomic<uint64_t> barriers;
  std::atomic<uint64_t> compared;      // its value in Rank::same_everywhere
  std::atomic<uint64_t> sum_stamps[2]; // which call of the callback each half of RankSlot::words belongs to
  std::atomic<uint64_t> left_create;   // the stamp of the last create in which it stopped taking part
  size_t word_counts[2];
  Figure figures[6];
  char where[240];
  char message[6000];
};

struct RankSlot {
  static constexpr size_t max_words = 16384;

  std::atomic<uint64_t> cases_started; // rises when this process is to run SharedBlock::case_index
  std::atomic<pid_t> pid;
  std::atomic<int> ending; // of a process that MPI started: 1 + its wait status
  Progress progress;
  uint64_t words[2][max_words];
};

struct Marks {
  std::atomic<double> first_at[static_cast<int>(Mark::count)];
  std::atomic<int> times[static_cast<int>(Mark::count)];
};

/// A rank's request that the runner stop and continue the whole job, as a scheduler does.
struct Suspension {
  std::atomic<double> seconds;        // zero when none is wanted
  std::atomic<uint64_t> killed_ranks; // a bit for each rank that is to be killed while all are stopped
  std::atomic<double> resumed_at;
};

struct SharedBlock {
  std::atomic<size_t> case_index;
  std::atomic<bool> closing;
  char device_name[128];
  Marks marks;
  Suspension suspension;
  RankSlot slots[max_ranks];

  static SharedBlock *map(int descriptor);
};

template <size_t capacity> void store_text(char (&field)[capacity], const char *value) {
  std::snprintf(field, capacity, "%.*s", static_cast<int>(capacity - 1), value);
}

} // namespace suite
