/* Starts the suite's ranks under qemu. The kernel does that only with binfmt_misc, which containers often lack. */
#include <spawn.h>
#include <string.h>

int __wrap_posix_spawn(pid_t *pid, const char *program, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) {
  size_t count = 0;
  while (arguments[count]) ++count;
  char *command[count + 2];
  command[0] = "qemu-aarch64";
  command[1] = (char *)program;
  memcpy(command + 2, arguments + 1, count * sizeof *command);
  return posix_spawnp(pid, command[0], actions, attributes, command, environment);
}
