#include "progress.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "example.h"

namespace bench {

void announce(const Rig &rig, const std::string &contender) {
  const std::string &path = rig.options.progress;
  if (path.empty()) return;
  // The last turn stays on record until every rank has come through it.
  MPI_Barrier(MPI_COMM_WORLD);
  if (rig.rank == 0) {
    static const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    static uint64_t turns = 0;
    std::string line = std::to_string(++turns) + " " + contender;
    line.resize(64, ' ');  // covers the one before, so that the file is never empty
    if (file < 0 || pwrite(file, line.data(), line.size(), 0) < 0) fail(path.c_str(), std::strerror(errno));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace bench
