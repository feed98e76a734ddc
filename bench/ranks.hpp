// Agreement among the benchmark's ranks, which must all take the same turns.
#pragma once

#include <mpi.h>

namespace bench {

inline double largest_of_ranks(double value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return value;
}

inline double sum_of_ranks(double value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return value;
}

inline bool on_all_ranks(bool holds) { return largest_of_ranks(holds ? 0 : 1) == 0; }

}  // namespace bench
