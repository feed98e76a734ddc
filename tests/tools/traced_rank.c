/* One rank of a job for check_trace_limits.py. Two ranks reach each other through their standard input, a socket.
 * usage: traced_rank RANK SIZE ROUNDS wait|test destroy|abort|stall|give-up
 * It exchanges ROUNDS times, prints by how many bytes it grew in the last four fifths, and ends as told. */
#define _GNU_SOURCE
#include <gpuwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void check(gpuwire_status status) {
  if (status == GPUWIRE_OK) return;
  fprintf(stderr, "%s: %s\n", gpuwire_status_name(status), gpuwire_last_error());
  exit(1);
}

static int32_t sum(uint64_t *words, size_t count, double timeout_s, void *size) {
  (void)timeout_s;
  for (size_t index = 0; index < count && *(int *)size == 2; index++) {
    uint64_t theirs;
    if (send(STDIN_FILENO, &words[index], sizeof theirs, 0) != sizeof theirs) return 1;
    if (recv(STDIN_FILENO, &theirs, sizeof theirs, MSG_WAITALL) != sizeof theirs) return 1;
    words[index] += theirs;
  }
  return 0;
}

static long resident_bytes(void) {
  long pages;
  FILE *file = fopen("/proc/self/statm", "r");
  if (!file || fscanf(file, "%*d %ld", &pages) != 1) exit(1);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE);
}

int main(int argc, char **argv) {
  if (argc != 6) return 2;
  int rank = atoi(argv[1]), size = atoi(argv[2]), rounds = atoi(argv[3]);
  const int peer = size - 1 - rank, tests = strcmp(argv[4], "test") == 0;
  const char *ending = argv[5];
  const gpuwire_config config = {.struct_size = sizeof config, .timeout_s = 30, .transport = GPUWIRE_TRANSPORT_HOST};
  gpuwire_comm *comm;
  gpuwire_group *group;
  uint64_t out = 1, in = 0;
  check(gpuwire_create(rank, size, sum, &size, &config, &comm));
  check(gpuwire_group_create(comm, &group));
  check(gpuwire_group_send(group, &out, sizeof out, peer, 0));
  check(gpuwire_group_recv(group, &in, sizeof in, peer, 0));

  check(gpuwire_set_name(comm, "ocean"));
  check(gpuwire_group_set_name(group, "a \"halo\" \\"));

  long warm = 0;
  for (int round = 0; round < rounds; round++) {
    if (round == rounds / 5) warm = resident_bytes();
    check(gpuwire_set_step(comm, 100 + round));
    check(gpuwire_post(group, NULL));
    if (!tests) check(gpuwire_wait(group));
    for (int32_t done = !tests; !done;) check(gpuwire_test(group, &done));
  }
  printf("%ld\n", resident_bytes() - warm);
  fflush(stdout);

  /* Both ranks have finished their rounds before either fails. */
  if (sum(&out, 1, 0, &size) != 0) return 1;
  if (strcmp(ending, "destroy") == 0) {
    check(gpuwire_group_destroy(&group));
    check(gpuwire_destroy(&comm));
    return 0;
  }
  if (strcmp(ending, "give-up") == 0) {
    check(gpuwire_abort(comm, "as told"));
    _exit(gpuwire_post(group, NULL) == GPUWIRE_OK ? 0 : 70);
  }
  if (rank == 0 && strcmp(ending, "abort") == 0) check(gpuwire_abort(comm, "as told"));
  if (rank == 0 && strcmp(ending, "stall") == 0) {
    check(gpuwire_set_timeout(comm, 0.3));
    check(gpuwire_post(group, NULL));
  }
  /* The library is to end the process, from a thread of its own. */
  sleep(30);
  return 1;
}
