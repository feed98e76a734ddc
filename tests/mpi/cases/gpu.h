/* The memory that groups hold: the stand-in driver's if the setup has GPUs, and else the host's. */
#ifndef GPU_H
#define GPU_H

#include <stddef.h>

/* For the calling thread. Without GPUs it does nothing. */
void select_gpu(void);

/* It lasts as long as the process. */
void *allocate_buffer(size_t bytes);
void copy_bytes(void *to, const void *from, size_t bytes);

#endif
