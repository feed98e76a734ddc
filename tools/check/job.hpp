// The ranks as MPI sees them, apart from gpuwire, which may be what is broken.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace check {

struct Job {
  int rank = 0;
  int size = 0;
  int local_rank = 0;
  std::uint64_t host = 0;  ///< The same for ranks that gpuwire takes to share a host.

  /// Collective.
  Job();

  /// Prints on rank 0 only.
  void say(const std::string& text) const;

  /// On rank 0, every rank's items in rank order; elsewhere nothing.
  template <class Items>
  Items gather(const Items& mine) const {
    constexpr std::size_t item = sizeof mine[0];
    const int bytes = static_cast<int>(mine.size() * item);
    std::vector<int> counts(size), offsets(size);
    MPI_Gather(&bytes, 1, MPI_INT, counts.data(), 1, MPI_INT, 0, MPI_COMM_WORLD);
    for (int other = 1; other < size; ++other) offsets[other] = offsets[other - 1] + counts[other - 1];
    Items all((offsets.back() + counts.back()) / item, typename Items::value_type{});
    MPI_Gatherv(mine.data(), bytes, MPI_BYTE, all.data(), counts.data(), offsets.data(), MPI_BYTE, 0, MPI_COMM_WORLD);
    return all;
  }

  /// On every rank, the number of ranks that say so.
  int count(bool mine) const;

  std::string name() const;
};

}  // namespace check
