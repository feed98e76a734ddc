/* What the suite needs of an MPI. It is a plugin, so that one build of the suite runs under several. */
#pragma once

#include <gpuwire.h>

typedef struct suite_mpi {
  /* The launcher and its options, with which the other ranks outlive one that dies. Words are apart by spaces. */
  const char *launcher;
  /* Gives the table for MPI_COMM_WORLD, or one with no size if MPI lacks that GPUWIRE_THREAD_ level. */
  gpuwire_mpi_table (*init)(int32_t thread_level, int over_tcp);
  void (*progress)(void);
  void (*finalize)(void);
} suite_mpi;
