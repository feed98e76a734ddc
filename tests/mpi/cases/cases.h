/* Each case runs on every rank. Those that end in _finalize call MPI_Finalize, and so must come last. */
#ifndef CASES_H
#define CASES_H

#define CASES(X)               \
  /* threads.c */              \
  X(second_thread)             \
  X(between_post_and_wait)     \
  X(waits_drive_mpi)           \
  /* lifetimes.c */            \
  X(freed_communicator)        \
  X(cycles)                    \
  X(stray_message)             \
  X(outlives_finalize)         \
  /* reductions.c */           \
  X(one_sender_a_host)         \
  X(one_host_bits)             \
  X(no_gpu_work)               \
  X(one_rank_on_second_thread) \
  X(one_rank_after_finalize)   \
  /* fallback.c */             \
  X(one_init_fails)            \
  X(falls_back)                \
  X(nccl_is_refused)           \
  /* callbacks.c */            \
  X(bad_tables)                \
  X(sessions_end_apart)        \
  X(last_round_needs_progress) \
  X(failing_callbacks)         \
  /* endless.c */              \
  X(until_failure)

#define DECLARE(name) void name(void);
CASES(DECLARE)
#undef DECLARE

#endif
