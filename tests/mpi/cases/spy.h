/* Watches gpuwire's MPI calls through PMPI, and ends the test at one that is not allowed. */
#ifndef SPY_H
#define SPY_H

typedef enum { NO_THREAD, THIS_THREAD, ANY_THREAD } Callers;

/* Who may call MPI from now on. Once MPI_Finalize has returned, nobody may, whatever this says. */
void spy_allow(Callers callers);

typedef struct {
  long calls, sends, duplicates, frees;
} Counts;

Counts spy_counts(void);

#endif
