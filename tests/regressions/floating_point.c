/* On 2 ranks: a reduction's bits do not depend on the caller's floating-point environment, nor on which thread
 * combines the values. It springs no trap, and leaves the caller's modes and flags as they were.
 * usage: floating_point default|upward|downward|toward_zero|traps|fast_math
 *
 * Values are handled as integers here, so that the environment cannot touch the checks. */
#define _GNU_SOURCE
#include <fenv.h>
#include <float.h>
#include <inttypes.h>

#include "expect.h"

enum { EXIT_SKIPPED = 77 };

/* More than fits in the shared memory between two ranks, so that neither can finish while the other stands still. */
enum { LARGE_BYTES = 4 << 20 };

typedef enum {
  ZERO,
  SUBNORMAL_1,
  SUBNORMAL_2,
  SUBNORMAL_3,
  LEAST_NORMAL_PLUS_1,
  MINUS_LEAST_NORMAL,
  QUARTER_ULP,
  THREE_QUARTERS_ULP,
  ONE,
  ONE_PLUS_ULP,
  MINUS_ONE,
  LARGEST,
  INFINITE,
  MINUS_INFINITE,
  QUIET_NAN,
  SIGNALLING_NAN
} Value;

static const struct {
  uint32_t float32;
  uint64_t float64;
} encodings[] = {
    [ZERO] = {0, 0},
    [SUBNORMAL_1] = {1, 1},
    [SUBNORMAL_2] = {2, 2},
    [SUBNORMAL_3] = {3, 3},
    [LEAST_NORMAL_PLUS_1] = {0x00800001, 0x0010000000000001},
    [MINUS_LEAST_NORMAL] = {0x80800000, 0x8010000000000000},
    [QUARTER_ULP] = {0x33000000, 0x3c90000000000000},
    [THREE_QUARTERS_ULP] = {0x33c00000, 0x3ca8000000000000},
    [ONE] = {0x3f800000, 0x3ff0000000000000},
    [ONE_PLUS_ULP] = {0x3f800001, 0x3ff0000000000001},
    [MINUS_ONE] = {0xbf800000, 0xbff0000000000000},
    [LARGEST] = {0x7f7fffff, 0x7fefffffffffffff},
    [INFINITE] = {0x7f800000, 0x7ff0000000000000},
    [MINUS_INFINITE] = {0xff800000, 0xfff0000000000000},
    [QUIET_NAN] = {0x7fc00000, 0x7ff8000000000000},
    [SIGNALLING_NAN] = {0x7fa00000, 0x7ff4000000000000},
};

/* Results are IEEE 754's, to nearest and with subnormals. QUIET_NAN as a result stands for any NaN. */
static const struct {
  const char *name;
  Value operands[2], sum, min, max;
} cases[] = {
    {"a NaN", {QUIET_NAN, ONE}, QUIET_NAN, QUIET_NAN, QUIET_NAN},
    {"a signalling NaN", {SIGNALLING_NAN, ONE}, QUIET_NAN, QUIET_NAN, QUIET_NAN},
    {"opposite infinities", {INFINITE, MINUS_INFINITE}, QUIET_NAN, MINUS_INFINITE, INFINITE},
    {"overflow", {LARGEST, LARGEST}, INFINITE, LARGEST, LARGEST},
    {"subnormal operands", {SUBNORMAL_1, SUBNORMAL_2}, SUBNORMAL_3, SUBNORMAL_1, SUBNORMAL_2},
    {"underflow", {LEAST_NORMAL_PLUS_1, MINUS_LEAST_NORMAL}, SUBNORMAL_1, MINUS_LEAST_NORMAL, LEAST_NORMAL_PLUS_1},
    {"rounding down", {ONE, QUARTER_ULP}, ONE, QUARTER_ULP, ONE},
    {"rounding up", {ONE, THREE_QUARTERS_ULP}, ONE_PLUS_ULP, THREE_QUARTERS_ULP, ONE},
    {"cancellation", {ONE, MINUS_ONE}, ZERO, MINUS_ONE, ONE},
};
enum { CASES = sizeof cases / sizeof *cases };

/* Which rank posts early and then stays out of gpuwire until the other has finished, if either does. */
typedef enum { FIRST_STAYS_OUT, SECOND_STAYS_OUT, BOTH_BLOCK, SCHEDULES } Schedule;

typedef struct {
  int32_t type, op;
  size_t count;
  Schedule schedule;
} Reduction;

typedef union {
  uint32_t float32[LARGE_BYTES / sizeof(uint32_t)];
  uint64_t float64[LARGE_BYTES / sizeof(uint64_t)];
} Vector;

static Vector in, out;
static gpuwire_comm *comm;
static int rank, wrong_results, changed_environments;

typedef struct {
  femode_t modes;
  int flags;
} Environment;

static void read_environment(Environment *environment) {
  memset(environment, 0, sizeof *environment);
  fegetmode(&environment->modes);
  environment->flags = fetestexcept(FE_ALL_EXCEPT);
}

/* One flag is up, which no reduction raises: the library must neither lower it nor raise another. */
static void before_call(Environment *before) {
  feclearexcept(FE_ALL_EXCEPT);
  fesetexcept(FE_DIVBYZERO);
  read_environment(before);
}

static void after_call(const Environment *before, const char *call) {
  Environment after;
  read_environment(&after);
  if (memcmp(before, &after, sizeof after) != 0 && changed_environments++ == 0) {
    fprintf(stderr, "FAILED on rank %d: %s changed the modes, or the flags from %#x to %#x\n", rank, call,
            before->flags, after.flags);
  }
}

#define EXPECT_CLEAN(call)           \
  do {                               \
    Environment environment;         \
    before_call(&environment);       \
    EXPECT_OK(call);                 \
    after_call(&environment, #call); \
  } while (0)

static uint64_t encode(int32_t type, Value value) {
  return type == GPUWIRE_FLOAT32 ? encodings[value].float32 : encodings[value].float64;
}

static int is_nan(int32_t type, uint64_t bits) {
  const uint64_t sign = encode(type, MINUS_ONE) ^ encode(type, ONE);
  return (bits & ~sign) > encode(type, INFINITE);
}

/* The cases repeat along the vector, and the ranks swap operands at each repeat. */
static void fill(const Reduction *reduction) {
  for (size_t i = 0; i < reduction->count; ++i) {
    const Value value = cases[i % CASES].operands[(i / CASES + (size_t)rank) % 2];
    if (reduction->type == GPUWIRE_FLOAT32) in.float32[i] = encodings[value].float32;
    else in.float64[i] = encodings[value].float64;
  }
  memset(&out, 0x55, sizeof out);
}

static void reduce(const Reduction *r) {
  if (r->schedule == BOTH_BLOCK) {
    EXPECT_CLEAN(gpuwire_allreduce_host(comm, &in, &out, r->count, r->type, r->op));
  } else if (rank == (r->schedule == FIRST_STAYS_OUT ? 0 : 1)) {
    /* A large vector is combined by gpuwire's own thread, between the barriers; a small one maybe in the wait. */
    EXPECT_CLEAN(gpuwire_allreduce(comm, &in, &out, r->count, r->type, r->op, NULL));
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    EXPECT_CLEAN(gpuwire_wait_stream(comm, NULL));
  } else {
    MPI_Barrier(MPI_COMM_WORLD);
    EXPECT_CLEAN(gpuwire_allreduce(comm, &in, &out, r->count, r->type, r->op, NULL));
    EXPECT_CLEAN(gpuwire_wait_stream(comm, NULL));
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

static void check_result(const Reduction *r) {
  uint64_t digest = 0, digests[2];
  for (size_t i = 0; i < r->count; ++i) {
    const size_t c = i % CASES;
    const Value expected = r->op == GPUWIRE_SUM ? cases[c].sum : r->op == GPUWIRE_MIN ? cases[c].min : cases[c].max;
    const uint64_t bits = r->type == GPUWIRE_FLOAT32 ? out.float32[i] : out.float64[i];
    const int is_right = expected == QUIET_NAN ? is_nan(r->type, bits) : bits == encode(r->type, expected);
    digest = digest * 1000003 + bits;
    if (is_right || wrong_results++ >= 3) continue;
    fprintf(stderr,
            "FAILED on rank %d: %s gave %#" PRIx64 ", not %#" PRIx64 " (type %d, op %d, count %zu, schedule %d)\n",
            rank, cases[c].name, bits, encode(r->type, expected), r->type, r->op, r->count, (int)r->schedule);
  }
  /* Any NaN will do, but it must be the same one on both ranks. */
  MPI_Allgather(&digest, 1, MPI_UINT64_T, digests, 1, MPI_UINT64_T, MPI_COMM_WORLD);
  if (digests[0] != digests[1] && wrong_results++ == 0) fprintf(stderr, "FAILED: the ranks have different bits\n");
}

static int flushes_to_zero(void) {
  volatile float least = FLT_MIN, half = least / 2;
  const float result = half;
  uint32_t bits;
  memcpy(&bits, &result, sizeof bits);
  return bits == 0;
}

/* Whether this CPU and compiler have the environment. Most Arm cores cannot trap. */
static int enter_environment(const char *name) {
  if (!strcmp(name, "upward")) return fesetround(FE_UPWARD) == 0;
  if (!strcmp(name, "downward")) return fesetround(FE_DOWNWARD) == 0;
  if (!strcmp(name, "toward_zero")) return fesetround(FE_TOWARDZERO) == 0;
  if (!strcmp(name, "traps")) return feenableexcept(FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW) != -1;
  if (!strcmp(name, "fast_math")) return flushes_to_zero();
  EXPECT(!strcmp(name, "default"));
  return 1;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  EXPECT(argc == 2);
  /* Before create, since the threads that it starts inherit the environment. */
  feclearexcept(FE_ALL_EXCEPT);
  if (!enter_environment(argv[1])) {
    printf("skipped: there is no '%s' here\n", argv[1]);
    MPI_Finalize();
    return EXIT_SKIPPED;
  }
  EXPECT_OK(gpuwire_create_mpi(MPI_COMM_WORLD, NULL, &comm));

  const int32_t types[] = {GPUWIRE_FLOAT32, GPUWIRE_FLOAT64}, ops[] = {GPUWIRE_MAX, GPUWIRE_MIN, GPUWIRE_SUM};
  for (int type = 0; type < 2; ++type) {
    const size_t counts[] = {2 * CASES, LARGE_BYTES / (types[type] == GPUWIRE_FLOAT32 ? 4 : 8)};
    for (int op = 0; op < 3; ++op) {
      for (int run = 0; run < 2 * SCHEDULES; ++run) {
        const Reduction reduction = {types[type], ops[op], counts[run / SCHEDULES], (Schedule)(run % SCHEDULES)};
        fill(&reduction);
        reduce(&reduction);
        check_result(&reduction);
      }
    }
  }

  EXPECT_OK(gpuwire_destroy(&comm));
  MPI_Finalize();
  return wrong_results || changed_environments ? EXIT_FAILURE : EXIT_SUCCESS;
}
