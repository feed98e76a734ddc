/* Preloaded into one rank of gpuwire-check, it plays a fault that the library itself cannot be made to have. FAULT is:
 *   stop       the rank stops
 *   corrupt    of the large frames from each peer, one that is uncommitted and one that is committed get a wrong byte
 *   direct     small messages are sent from the wrong address, unless GPUWIRE_DIRECT is off
 *   nccl       the same, only if it is off
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <gpuwire.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { small_bytes = 8 };

/* The last group of a burst, where it receives, and whether its next frame is to be spoilt. */
static gpuwire_group *last_group;
static unsigned char *last_receive;
static int spoils_next;

static int is_set(const char *name, const char *value) { return getenv(name) && strcmp(getenv(name), value) == 0; }

/* ISO C has no cast from dlsym's result to a function pointer. */
static void find_real(const char *name, void *function) {
  void *address = dlsym(RTLD_NEXT, name);
  memcpy(function, &address, sizeof address);
}

gpuwire_status gpuwire_group_send(gpuwire_group *group, const void *data, size_t bytes, int32_t peer, int32_t tag) {
  gpuwire_status (*real)(gpuwire_group *, const void *, size_t, int32_t, int32_t);
  find_real("gpuwire_group_send", &real);
  const int strays = bytes == small_bytes && is_set("FAULT", is_set("GPUWIRE_DIRECT", "off") ? "nccl" : "direct");
  return real(group, (const char *)data + (strays ? small_bytes : 0), bytes, peer, tag);
}

gpuwire_status gpuwire_group_recv(gpuwire_group *group, void *data, size_t bytes, int32_t peer, int32_t tag) {
  gpuwire_status (*real)(gpuwire_group *, void *, size_t, int32_t, int32_t);
  find_real("gpuwire_group_recv", &real);
  if (is_set("FAULT", "stop")) raise(SIGSTOP);
  last_group = is_set("FAULT", "corrupt") && bytes > small_bytes ? group : NULL;
  last_receive = data;
  spoils_next = 1;
  return real(group, data, bytes, peer, tag);
}

gpuwire_status gpuwire_group_commit(gpuwire_group *group) {
  gpuwire_status (*real)(gpuwire_group *);
  find_real("gpuwire_group_commit", &real);
  spoils_next = 1;
  return real(group);
}

gpuwire_status gpuwire_wait(gpuwire_group *group) {
  gpuwire_status (*real)(gpuwire_group *);
  find_real("gpuwire_wait", &real);
  const gpuwire_status status = real(group);
  if (group == last_group && spoils_next) {
    last_receive[0] ^= 1;
    spoils_next = 0;
  }
  return status;
}
