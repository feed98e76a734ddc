#include "gpu.h"

#include <dlfcn.h>

#include "job.h"

static void *context;
static int (*set_context)(void *context);
static int (*allocate)(void **address, size_t bytes);
static int (*copy)(void *to, const void *from, size_t bytes);

/* ISO C has no cast from an object pointer to a function pointer. */
static void find(void *driver, const char *name, void *function) {
  void *address = dlsym(driver, name);
  EXPECT(address);
  memcpy(function, &address, sizeof address);
}

static void load_driver(void) {
  int (*init)(unsigned flags), (*retain)(void **retained, int device);
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  EXPECT(driver);
  find(driver, "cuInit", &init);
  find(driver, "cuDevicePrimaryCtxRetain", &retain);
  find(driver, "cuCtxSetCurrent", &set_context);
  find(driver, "cuMemAlloc_v2", &allocate);
  find(driver, "cuMemcpy", &copy);
  EXPECT(init(0) == 0 && retain(&context, 0) == 0);
}

void select_gpu(void) {
  if (setup->gpus == NO_GPU) return;
  if (!context) load_driver();
  EXPECT(set_context(context) == 0);
}

void *allocate_buffer(size_t bytes) {
  void *buffer = context ? NULL : malloc(bytes);
  EXPECT(context ? allocate(&buffer, bytes) == 0 : buffer != NULL);
  return buffer;
}

void copy_bytes(void *to, const void *from, size_t bytes) {
  if (context) {
    EXPECT(copy(to, from, bytes) == 0);
  } else {
    memcpy(to, from, bytes);
  }
}
