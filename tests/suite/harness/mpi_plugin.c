#define _POSIX_C_SOURCE 200809L
#include "mpi_plugin.h"

#include <gpuwire_mpi.h>

#ifdef OPEN_MPI
#define OPTIONS " --allow-run-as-root --oversubscribe --bind-to none --enable-recovery --mca oob_tcp_if_include lo"
#else
#define OPTIONS " -iface lo -disable-auto-cleanup"
#endif

static gpuwire_mpi_table init(int32_t thread_level, int over_tcp) {
  const char *const variables[][2] = {{"OMPI_MCA_pml", "ob1"},
                                      {"OMPI_MCA_btl", over_tcp ? "self,tcp" : "self,vader"},
                                      {"OMPI_MCA_btl_tcp_if_include", "lo"},
                                      {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
                                      {"OMPI_MCA_mpi_yield_when_idle", "0"},
                                      /* Over TCP, MPICH 4.0 often hangs in MPI_Finalize, in any program. */
                                      {"UCX_TLS", "self,posix"},
                                      {"MPIR_CVAR_NOLOCAL", "1"},
                                      /* The suite has its own handlers. */
                                      {"OMPI_MCA_opal_signal", ""},
                                      {"UCX_ERROR_SIGNALS", ""}};
  static MPI_Comm world;
  const int wanted = thread_level == GPUWIRE_THREAD_MULTIPLE     ? MPI_THREAD_MULTIPLE
                     : thread_level == GPUWIRE_THREAD_SERIALIZED ? MPI_THREAD_SERIALIZED
                                                                 : MPI_THREAD_FUNNELED;
  int provided = MPI_THREAD_SINGLE;
  for (size_t at = 0; at < sizeof variables / sizeof *variables; ++at) setenv(variables[at][0], variables[at][1], 1);
  MPI_Init_thread(NULL, NULL, wanted, &provided);
  world = MPI_COMM_WORLD;
  gpuwire_mpi_table table = gpuwire_mpi_table_of(&world);
  if (provided != wanted) table.struct_size = 0;
  return table;
}

static void progress(void) {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

static void finalize(void) { MPI_Finalize(); }

const suite_mpi plugin = {LAUNCHER OPTIONS, init, progress, finalize};
