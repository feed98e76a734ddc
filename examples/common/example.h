/* What the C and C++ examples share. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <gpuwire_mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXIT_USAGE = 2, EXIT_SKIPPED = 77 };

/* Ends the whole job. */
static inline void fail(const char *what, const char *why) {
  fflush(stdout);
  fprintf(stderr, "%s: %s\n", what, why);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  exit(EXIT_FAILURE);
}

static inline void check(gpuwire_status status) {
  if (status != GPUWIRE_OK) fail(gpuwire_status_name(status), gpuwire_last_error());
}

/* Whether all of `text` is a whole number from `lowest` to `highest`. If so, stores it. */
static inline int parse_int(const char *text, int lowest, int highest, int *value) {
  char *end;
  const long number = strtol(text, &end, 10);
  if (end == text || *end != '\0' || number < lowest || number > highest) return 0;
  *value = (int)number;
  return 1;
}

/* Prints the verdict, leaves MPI, and gives main's result. */
static inline int finish(int passed) {
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) puts(passed ? "PASSED" : "FAILED");
  fflush(stdout);
  MPI_Finalize();
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Ends a program whose ranks all have the same reason not to run. */
static inline void decline(int exit_status, const char *message) {
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) fprintf(stderr, "%s\n", message);
  MPI_Finalize();
  exit(exit_status);
}

#endif
