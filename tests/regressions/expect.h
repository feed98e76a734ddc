/* Expectations for the C and C++ regression tests. They leave by _Exit, which is allowed in an exit handler too. */
#ifndef EXPECT_H
#define EXPECT_H

#include <gpuwire_mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, #condition))
#define EXPECT_OK(call) EXPECT((call) == GPUWIRE_OK)
#define EXPECT_REFUSED(call, part) EXPECT((call) == GPUWIRE_ERR_ARGUMENT && strstr(gpuwire_last_error(), part))

static inline void fail_at(const char *file, int line, const char *expected) {
  fprintf(stderr, "FAILED: %s:%d: expected %s; the last error is \"%s\"\n", file, line, expected, gpuwire_last_error());
  _Exit(EXIT_FAILURE);
}

#endif
