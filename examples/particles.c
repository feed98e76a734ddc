/* Particles drift round a ring of ranks, so the size of each message changes at every step.
 * Counted messages carry their own length, so one group, committed once, does every migration. */
#include <inttypes.h>
#include <string.h>

#include "example.h"
#include "scramble.h"

enum { STARTING_COUNT = 20000, STEPS = 100, SLAB_WIDTH = 1000000, TOP_SPEED = SLAB_WIDTH / 20 };
/* The most particles that may cross one face in a step. */
enum { CAPACITY = STARTING_COUNT / 10 };
enum { LEFT, RIGHT, DIRECTIONS };

/* Whole-number positions make the check at the end exact. */
typedef struct {
  int64_t id, position, velocity;
} particle;

typedef struct {
  particle *items;
  size_t count, capacity;
} particle_list;

typedef struct {
  int64_t count;
  particle items[CAPACITY];
} message;

/* By direction of travel. */
typedef struct {
  message leaving[DIRECTIONS], arriving[DIRECTIONS];
  gpuwire_group *group;
} migration;

static void append(particle_list *list, particle item) {
  if (list->count == list->capacity) {
    list->capacity = 2 * list->count + 1;
    list->items = realloc(list->items, list->capacity * sizeof(particle));
    if (!list->items) fail("realloc", "out of memory");
  }
  list->items[list->count++] = item;
}

/* The count runs on past the capacity, so that an overflow fails the exchange and names this rank. */
static void pack(message *leaving, particle item) {
  if (leaving->count < CAPACITY) leaving->items[leaving->count] = item;
  leaving->count += 1;
}

/* The tag is the direction of travel: with two ranks, the left neighbour is also the right one. */
static void migration_init(migration *m, gpuwire_comm *comm) {
  const int rank = gpuwire_rank(comm), size = gpuwire_size(comm);
  const int neighbour[DIRECTIONS] = {[LEFT] = (rank + size - 1) % size, [RIGHT] = (rank + 1) % size};
  const size_t element = sizeof(particle);
  check(gpuwire_group_create(comm, &m->group));
  for (int way = 0; way < DIRECTIONS; ++way) {
    message *out = &m->leaving[way], *in = &m->arriving[way];
    check(gpuwire_group_send_counted(m->group, out->items, element, CAPACITY, &out->count, neighbour[way], way));
    check(gpuwire_group_recv_counted(m->group, in->items, element, CAPACITY, &in->count, neighbour[!way], way));
  }
  check(gpuwire_group_commit(m->group));
}

static void migrate(migration *m, particle_list *mine) {
  check(gpuwire_post(m->group, NULL));
  check(gpuwire_wait(m->group));
  for (int way = 0; way < DIRECTIONS; ++way) {
    for (int64_t i = 0; i < m->arriving[way].count; ++i) append(mine, m->arriving[way].items[i]);
  }
}

static int64_t wrap(int64_t position, int ranks) {
  const int64_t length = (int64_t)ranks * SLAB_WIDTH;
  return (position % length + length) % length;
}

/* Where a particle is after some steps. Each rank's start in the middle of its slab, so none leaves at first. */
static particle particle_at(int64_t id, int steps, int ranks) {
  const uint64_t random = scramble((uint64_t)id);
  const int64_t start = id / STARTING_COUNT * SLAB_WIDTH + SLAB_WIDTH / 4 + (uint32_t)random % (SLAB_WIDTH / 2);
  const int64_t velocity = (int64_t)(random >> 32) % (2 * TOP_SPEED + 1) - TOP_SPEED;
  return (particle){id, wrap(start + velocity * steps, ranks), velocity};
}

static void drift(particle_list *mine, message leaving[DIRECTIONS], int rank, int ranks) {
  leaving[LEFT].count = leaving[RIGHT].count = 0;
  size_t staying = 0;
  for (size_t i = 0; i < mine->count; ++i) {
    particle p = mine->items[i];
    const int64_t in_slab = p.position + p.velocity - (int64_t)rank * SLAB_WIDTH;
    p.position = wrap(p.position + p.velocity, ranks);
    if (in_slab >= 0 && in_slab < SLAB_WIDTH) {
      mine->items[staying++] = p;
    } else {
      pack(&leaving[in_slab < 0 ? LEFT : RIGHT], p);
    }
  }
  mine->count = staying;
}

/* Totals over all ranks. */
enum { COUNT, IDENTITIES, MOMENTUM, MISPLACED, TOTALS };

static void take_census(gpuwire_comm *comm, const particle_list *mine, int step, uint64_t totals[TOTALS]) {
  memset(totals, 0, TOTALS * sizeof *totals);
  for (size_t i = 0; i < mine->count; ++i) {
    const particle p = mine->items[i];
    const int64_t expected = particle_at(p.id, step, gpuwire_size(comm)).position;
    totals[COUNT] += 1;
    totals[IDENTITIES] += scramble((uint64_t)p.id);
    totals[MOMENTUM] += (uint64_t)p.velocity;
    totals[MISPLACED] += p.position != expected || p.position / SLAB_WIDTH != gpuwire_rank(comm);
  }
  check(gpuwire_allreduce_host(comm, totals, totals, TOTALS, GPUWIRE_UINT64, GPUWIRE_SUM));
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  gpuwire_comm *comm;
  check(gpuwire_create_mpi(MPI_COMM_WORLD, NULL, &comm));
  const int rank = gpuwire_rank(comm), ranks = gpuwire_size(comm);

  particle_list mine = {NULL, 0, 0};
  for (int64_t i = 0; i < STARTING_COUNT; ++i) append(&mine, particle_at((int64_t)rank * STARTING_COUNT + i, 0, ranks));
  uint64_t at_start[TOTALS], now[TOTALS];
  take_census(comm, &mine, 0, at_start);

  static migration m;
  migration_init(&m, comm);
  int conserved = at_start[MISPLACED] == 0;
  for (int step = 1; step <= STEPS; ++step) {
    drift(&mine, m.leaving, rank, ranks);
    migrate(&m, &mine);
    if (step % (STEPS / 4) != 0) continue;
    take_census(comm, &mine, step, now);
    conserved = conserved && memcmp(now, at_start, sizeof now) == 0;
    if (rank != 0) continue;
    printf("step %3d: %" PRIu64 " particles, %" PRIu64 " misplaced; rank 0 sent %" PRId64 " and holds %zu\n", step,
           now[COUNT], now[MISPLACED], m.leaving[LEFT].count + m.leaving[RIGHT].count, mine.count);
  }

  check(gpuwire_group_destroy(&m.group));
  free(mine.items);
  check(gpuwire_destroy(&comm));
  return finish(conserved);
}
