/* usage: mpi-cases THREAD_LEVEL SETUP CASE... */
#include "cases.h"
#include "gpu.h"
#include "job.h"

#define FIND(table, wanted, found)                                 \
  for (size_t at = 0; at < sizeof table / sizeof *table; ++at) {   \
    if (strcmp(table[at].name, wanted) == 0) found = &table[at];   \
  }                                                                \
  EXPECT(found)

enum { SKIPPED = 77 };

typedef struct {
  const char *name;
  int number;
} Level;

typedef struct {
  const char *name;
  void (*run)(void);
} Case;

static const Level levels[] = {{"single", MPI_THREAD_SINGLE},
                               {"funneled", MPI_THREAD_FUNNELED},
                               {"serialized", MPI_THREAD_SERIALIZED},
                               {"multiple", MPI_THREAD_MULTIPLE}};

static const Setup setups[] = {{"host", 0, NO_GPU, GPUWIRE_TRANSPORT_HOST},
                               {"mpi", 2, NO_GPU, GPUWIRE_TRANSPORT_MPI},
                               {"mpi-apart", 1, NO_GPU, GPUWIRE_TRANSPORT_MPI},
                               {"mpi-as-launched", 0, NO_GPU, GPUWIRE_TRANSPORT_MPI},
                               {"staged", 2, SHARED_GPU, GPUWIRE_TRANSPORT_MPI},
                               {"nccl", 2, OWN_GPU, GPUWIRE_TRANSPORT_NCCL},
                               {"nccl-apart", 1, OWN_GPU, GPUWIRE_TRANSPORT_NCCL}};

#define ENTRY(name) {#name, name},
static const Case cases[] = {CASES(ENTRY)};

static void set_number(const char *variable, int number) {
  char text[16];
  snprintf(text, sizeof text, "%d", number);
  EXPECT(setenv(variable, text, 1) == 0);
}

static void take_place(void) {
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (setup->ranks_per_host) {
    const int host = rank / setup->ranks_per_host;
    set_number("GPUWIRE_HOST_ID", host);
    set_number("NCCL_HOSTID", host);
    set_number("STANDIN_UUID", setup->gpus == OWN_GPU ? rank : host);
  }
  select_gpu();
}

int main(int argc, char **argv) {
  const Level *level = NULL;
  EXPECT(argc > 3);
  FIND(levels, argv[1], level);
  FIND(setups, argv[2], setup);
  MPI_Init_thread(NULL, NULL, level->number, &thread_level);
  if (thread_level != level->number) {
    printf("skipped: this MPI does not give the thread level %s\n", level->name);
    MPI_Finalize();
    return SKIPPED;
  }
  take_place();
  allow_mpi();

  for (int word = 3; word < argc; ++word) {
    const Case *chosen = NULL;
    FIND(cases, argv[word], chosen);
    if (rank == 0) fprintf(stderr, "case %s\n", chosen->name);
    chosen->run();
  }

  int is_finalized;
  MPI_Finalized(&is_finalized);
  if (!is_finalized) MPI_Finalize();
  return EXIT_SUCCESS;
}
