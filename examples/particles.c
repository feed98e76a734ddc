/* Particles drift round a ring of ranks, so the size of each message changes at every step.
 * Both ends of a message must give the same size. So the counts go first, in a committed group, and the particles
 * follow in one that is filled anew. */
#include <inttypes.h>
#include <string.h>

#include "example.h"
#include "scramble.h"

enum { STARTING_COUNT = 20000, STEPS = 100, SLAB_WIDTH = 1000000, TOP_SPEED = SLAB_WIDTH / 20 };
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
  int neighbour[DIRECTIONS];
  particle_list leaving[DIRECTIONS];
  uint64_t leaving_count[DIRECTIONS], arriving_count[DIRECTIONS];
  gpuwire_group *counts, *particles;
} migration;

static void reserve(particle_list *list, size_t more) {
  if (list->items && list->count + more <= list->capacity) return;
  list->capacity = 2 * (list->count + more) + 1;
  list->items = realloc(list->items, list->capacity * sizeof(particle));
  if (!list->items) fail("realloc", "out of memory");
}

static void append(particle_list *list, particle item) {
  reserve(list, 1);
  list->items[list->count++] = item;
}

/* The tag is the direction of travel: with two ranks, the left neighbour is also the right one. */
static void migration_init(migration *m, gpuwire_comm *comm) {
  const int rank = gpuwire_rank(comm), size = gpuwire_size(comm);
  memset(m, 0, sizeof *m);
  m->neighbour[LEFT] = (rank + size - 1) % size;
  m->neighbour[RIGHT] = (rank + 1) % size;
  check(gpuwire_group_create(comm, &m->particles));
  check(gpuwire_group_create(comm, &m->counts));
  for (int way = 0; way < DIRECTIONS; ++way) {
    check(gpuwire_group_send(m->counts, &m->leaving_count[way], sizeof(uint64_t), m->neighbour[way], way));
    check(gpuwire_group_recv(m->counts, &m->arriving_count[way], sizeof(uint64_t), m->neighbour[!way], way));
  }
  check(gpuwire_group_commit(m->counts));
}

static void migration_free(migration *m) {
  check(gpuwire_group_destroy(&m->counts));
  check(gpuwire_group_destroy(&m->particles));
  for (int way = 0; way < DIRECTIONS; ++way) free(m->leaving[way].items);
}

/* Sends the leaving particles, and receives the arriving ones straight onto the end of `mine`. */
static void migrate(migration *m, particle_list *mine) {
  for (int way = 0; way < DIRECTIONS; ++way) m->leaving_count[way] = m->leaving[way].count;
  check(gpuwire_post(m->counts, NULL));
  check(gpuwire_wait(m->counts));

  reserve(mine, m->arriving_count[LEFT] + m->arriving_count[RIGHT]);
  check(gpuwire_group_clear(m->particles));
  for (int way = 0; way < DIRECTIONS; ++way) {
    /* An empty message needs no special case. */
    const size_t sent = m->leaving_count[way] * sizeof(particle), received = m->arriving_count[way] * sizeof(particle);
    check(gpuwire_group_send(m->particles, m->leaving[way].items, sent, m->neighbour[way], way));
    check(gpuwire_group_recv(m->particles, mine->items + mine->count, received, m->neighbour[!way], way));
    mine->count += m->arriving_count[way];
    m->leaving[way].count = 0;
  }
  check(gpuwire_post(m->particles, NULL));
  check(gpuwire_wait(m->particles));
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

static void drift(particle_list *mine, particle_list leaving[DIRECTIONS], int rank, int ranks) {
  size_t staying = 0;
  for (size_t i = 0; i < mine->count; ++i) {
    particle p = mine->items[i];
    const int64_t in_slab = p.position + p.velocity - (int64_t)rank * SLAB_WIDTH;
    p.position = wrap(p.position + p.velocity, ranks);
    if (in_slab >= 0 && in_slab < SLAB_WIDTH) {
      mine->items[staying++] = p;
    } else {
      append(&leaving[in_slab < 0 ? LEFT : RIGHT], p);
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

  migration m;
  migration_init(&m, comm);
  int conserved = at_start[MISPLACED] == 0;
  for (int step = 1; step <= STEPS; ++step) {
    drift(&mine, m.leaving, rank, ranks);
    migrate(&m, &mine);
    if (step % (STEPS / 4) != 0) continue;
    take_census(comm, &mine, step, now);
    conserved = conserved && memcmp(now, at_start, sizeof now) == 0;
    if (rank != 0) continue;
    printf("step %3d: %" PRIu64 " particles, %" PRIu64 " misplaced; rank 0 sent %" PRIu64 " and holds %zu\n", step,
           now[COUNT], now[MISPLACED], m.leaving_count[LEFT] + m.leaving_count[RIGHT], mine.count);
  }

  migration_free(&m);
  free(mine.items);
  check(gpuwire_destroy(&comm));
  return finish(conserved);
}
