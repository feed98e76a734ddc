#include "job.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

namespace check {

Job::Job() {
  MPI_Comm local;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &local);
  MPI_Comm_rank(local, &local_rank);
  int lowest = 0;
  MPI_Allreduce(&rank, &lowest, 1, MPI_INT, MPI_MIN, local);
  MPI_Comm_free(&local);
  const char* given = std::getenv("GPUWIRE_HOST_ID");
  host = given && *given ? std::hash<std::string>()(given) : static_cast<std::uint64_t>(lowest);
}

void Job::say(const std::string& text) const {
  if (rank != 0) return;
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

int Job::count(bool mine) const {
  int total = mine;
  MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return total;
}

std::string Job::name() const {
  char hostname[256] = "";
  gethostname(hostname, sizeof hostname - 1);
  return "rank " + std::to_string(rank) + " on " + hostname;
}

}  // namespace check
