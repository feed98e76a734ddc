#include "with_mpi.hpp"

#include "expect.hpp"
#include "mpi_plugin.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

namespace suite {
namespace {

const suite_mpi *started_mpi = nullptr;
gpuwire_mpi_table world_table;
pid_t mpi_thread = 0;

const suite_mpi &load_plugin(const Options &options) {
  const std::filesystem::path programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const std::string path = programs / text("../lib/gpuwire-suite-mpi-", options.mpi, ".so");
  // MPI's own plugins look for its symbols in the whole process.
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (const void *plugin = library ? dlsym(library, "plugin") : nullptr) return *static_cast<const suite_mpi *>(plugin);
  std::fprintf(stderr, "gpuwire-suite: there is no MPI called '%s': %s\n", options.mpi.c_str(), dlerror());
  std::exit(2);
}

} // namespace

std::vector<std::string> mpi_launcher(const Options &options) { return split(load_plugin(options).launcher, ' '); }

void become_rank_of_launcher(const Options &options) {
  const std::vector<std::string> inherited = split(options.inherit, ',');
  const auto take = [&](const std::string &descriptor, int flags) {
    return open(text("/proc/", inherited[0], "/fd/", descriptor).c_str(), flags | O_CLOEXEC);
  };
  const int shared_file = take(inherited[1], O_RDWR), output = take(inherited[2], O_WRONLY | O_APPEND);
  RankSlot &slot = SharedBlock::map(shared_file)->slots[options.worker];
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  close(output);
  shared_descriptor = shared_file;

  // MPICH's launcher tells the survivors of a death with this signal, which would end them.
  std::signal(SIGUSR1, SIG_IGN);
  const pid_t rank = fork();
  if (rank == 0) return;
  slot.pid = rank;
  // The alarm ends each wait, so that no rank outlives a runner that was killed.
  struct sigaction interrupt {};
  interrupt.sa_handler = [](int) {};
  sigaction(SIGALRM, &interrupt, nullptr);
  int status = 0;
  for (alarm(1); waitpid(rank, &status, 0) != rank; alarm(1)) {
    if (kill(std::stoi(inherited[0]), 0) != 0) kill(rank, SIGKILL);
  }
  slot.ending = 1 + status;
  // As a shell does. MPICH's launcher would end the job for a signal, whatever its options.
  _exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

void start_mpi(const Options &options) {
  started_mpi = &load_plugin(options);
  // Over TCP, MPI libraries end a rank that sends to a dead one, whatever the error handler.
  world_table = started_mpi->init(options.thread_level, options.part != "faults" && options.part != "soak");
  mpi_thread = gettid();
  if (world_table.struct_size == 0) stop_rank(State::unavailable, "this MPI does not give that thread level");
}

void end_mpi() {
  if (started_mpi) started_mpi->finalize();
}

const gpuwire_mpi_table *mpi_table() { return started_mpi ? &world_table : nullptr; }

void progress_mpi() {
  if (started_mpi && gettid() == mpi_thread) started_mpi->progress();
}

} // namespace suite
