/* Preloaded into one rank of gpuwire-check, it plays a fault that the library itself cannot be made to have. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <gpuwire.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static unsigned char *last_receive;

/* ISO C has no cast from dlsym's result to a function pointer. */
static void find_real(const char *name, void *function) {
  void *address = dlsym(RTLD_NEXT, name);
  memcpy(function, &address, sizeof address);
}

gpuwire_status gpuwire_group_recv(gpuwire_group *group, void *data, size_t bytes, int32_t peer, int32_t tag) {
  gpuwire_status (*real)(gpuwire_group *, void *, size_t, int32_t, int32_t);
  find_real("gpuwire_group_recv", &real);
  if (strcmp(getenv("FAULT"), "stop") == 0) raise(SIGSTOP);
  last_receive = data;
  return real(group, data, bytes, peer, tag);
}

gpuwire_status gpuwire_wait(gpuwire_group *group) {
  gpuwire_status (*real)(gpuwire_group *);
  find_real("gpuwire_wait", &real);
  const gpuwire_status status = real(group);
  last_receive[0] ^= 1;
  return status;
}
