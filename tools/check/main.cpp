// gpuwire-check: run under mpirun before a big job, it says whether every rank can reach the others, and how fast.
#include <gpuwire_mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <gpuwire.hpp>
#include <string>
#include <tuple>
#include <vector>

#include "options.hpp"
#include "probe.hpp"

namespace check {
namespace {

constexpr int exit_ok = 0, exit_failed = 1, exit_usage = 2;
constexpr double default_timeout_s = 60;
constexpr std::size_t links_listed_up_to = 64;

struct Job {
  int rank = 0;
  int size = 0;
  int local_rank = 0;
  std::uint64_t host = 0;  ///< The same for ranks that gpuwire takes to share a host.

  Job() {
    MPI_Comm local;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &local);
    MPI_Comm_rank(local, &local_rank);
    int lowest = 0;
    MPI_Allreduce(&rank, &lowest, 1, MPI_INT, MPI_MIN, local);
    MPI_Comm_free(&local);
    const char* given = std::getenv("GPUWIRE_HOST_ID");
    host = given && *given ? std::hash<std::string>()(given) : static_cast<std::uint64_t>(lowest);
  }

  /// Prints on rank 0 only.
  void say(const std::string& text) const {
    if (rank != 0) return;
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
  }

  /// On rank 0, every rank's items in rank order; elsewhere nothing.
  template <class Items>
  Items gather(const Items& mine) const {
    constexpr std::size_t item = sizeof mine[0];
    const int bytes = static_cast<int>(mine.size() * item);
    std::vector<int> counts(size), offsets(size);
    MPI_Gather(&bytes, 1, MPI_INT, counts.data(), 1, MPI_INT, 0, MPI_COMM_WORLD);
    for (int other = 1; other < size; ++other) offsets[other] = offsets[other - 1] + counts[other - 1];
    Items all((offsets.back() + counts.back()) / item, typename Items::value_type{});
    MPI_Gatherv(mine.data(), bytes, MPI_BYTE, all.data(), counts.data(), offsets.data(), MPI_BYTE, 0, MPI_COMM_WORLD);
    return all;
  }

  int count(bool mine) const {
    int total = mine;
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return total;
  }

  std::string name() const {
    char hostname[256] = "";
    gethostname(hostname, sizeof hostname - 1);
    return "rank " + std::to_string(rank) + " on " + hostname;
  }
};

/// A variable as gpuwire reads it: letter case and spaces aside.
std::string setting(const char* name) {
  const char* value = std::getenv(name);
  std::string plain;
  for (const unsigned char letter : std::string(value ? value : "")) {
    if (!std::isspace(letter)) plain += static_cast<char>(std::tolower(letter));
  }
  return plain;
}

/// What a rank has found for itself, before it meets the others.
struct Local {
  std::unique_ptr<Memory> memory;
  std::optional<Probe> probe;
  std::string why_no_gpu;
  std::string problem;

  Local(const Job& job, const Options& options) {
    try {
      try {
        if (setting("GPUWIRE_TRANSPORT") == "host") throw NoGpu("GPUWIRE_TRANSPORT is host");
        memory = open_gpu(job.local_rank);
      } catch (const NoGpu& reason) {
        why_no_gpu = reason.what();
        memory = open_host();
      }
      probe.emplace(*memory, options.bytes);
    } catch (const std::bad_alloc&) {
      problem = "out of host memory: lower --bytes";
    } catch (const std::runtime_error& error) {
      problem = error.what();
    }
  }
};

/// Collective: lists the ranks that cannot take part, and returns whether there are none.
bool all_ready(const Job& job, const Options& options, const Local& local) {
  const bool lacks_gpu = !local.why_no_gpu.empty();
  const bool others_have_gpus = job.count(!lacks_gpu) > 0;
  std::string problem = local.problem;
  if (lacks_gpu && (options.require_gpu || others_have_gpus)) {
    problem = local.why_no_gpu + "; run it on a host with a GPU and NVIDIA's driver";
  }
  const int unready = job.count(!problem.empty());
  if (unready == 0) return true;
  job.say(job.gather(problem.empty() ? "" : "  " + job.name() + ": " + problem + "\n"));
  job.say("FAILED: " + std::to_string(unready) + " of " + std::to_string(job.size) + " ranks are not ready\n");
  return false;
}

/// This rank's links. Pairs run side by side, as in a real job.
std::vector<Link> measure_links(const Job& job, const Options& options, gpuwire::Communicator& comm, Probe& probe) {
  std::vector<std::uint64_t> hosts(job.size);
  hosts[job.rank] = job.host;
  comm.allreduce_host(hosts, gpuwire::Op::sum);

  std::vector<Link> links;
  for (const int mask : round_masks(job.size, options.all_pairs || job.size <= all_pairs_up_to)) {
    if (const int peer = job.rank ^ mask; peer < job.size) {
      links.push_back(probe.measure(comm, peer));
      links.back().same_host = hosts[peer] == job.host;
    }
    // Also keeps every rank out of MPI, which has no timeout, until all have finished.
    comm.barrier();
  }
  return links;
}

int judge(const Job& job, const Options& options, std::vector<Link> links) {
  std::sort(links.begin(), links.end(),
            [](const Link& a, const Link& b) { return std::tie(a.from, a.to) < std::tie(b.from, b.to); });
  mark_slow(links);
  job.say("Links (latency of 8 bytes, bandwidth of " + std::to_string(options.bytes) + ", both ways at once):\n");
  job.say(link_table(links, options.verbose || links.size() <= links_listed_up_to));

  const auto slow = std::count_if(links.begin(), links.end(), [](const Link& link) { return link.slow; });
  const auto wrong = std::count_if(links.begin(), links.end(), [](const Link& link) { return link.wrong_bytes > 0; });
  const std::string total = std::to_string(links.size());
  if (const std::optional<int> rank = common_suspect(links)) {
    job.say("The worst links all end at rank " + std::to_string(*rank) + ": start with its host and GPU.\n");
  }
  if (wrong > 0) {
    job.say("FAILED: " + std::to_string(wrong) + " of " + total + " links delivered wrong bytes.\n" +
            "Remedy: do not run the job on these hosts. Look for ECC and Xid errors (nvidia-smi -q, dmesg), and for "
            "PCI ACS or an IOMMU between the GPUs.\n");
    return exit_failed;
  }
  if (slow > 0) {
    job.say((options.strict ? "FAILED: " : "Warning: ") + std::to_string(slow) + " of " + total + " links are slow.\n" +
            "Remedy: look for other work on those hosts, ranks that share a core, and a slower path in "
            "nvidia-smi topo -m.\n");
    if (options.strict) return exit_failed;
  }
  job.say("OK: every byte arrived on " + total + " of " + total + " links\n");
  return exit_ok;
}

const char* remedy_for(gpuwire::Status status) {
  switch (status) {
    case gpuwire::Status::argument:
      return "correct the setting named above, on every rank";
    case gpuwire::Status::unsupported:
      return "give every rank the same driver, NCCL (2.22 or later; see GPUWIRE_NCCL_LIBRARY) and gpuwire, or "
             "leave GPUWIRE_TRANSPORT unset, so that MPI can carry the data";
    case gpuwire::Status::callback:
      return "MPI itself could not reach every rank: try a plain MPI program on the same hosts";
    case gpuwire::Status::cuda:
      return "run nvidia-smi on the host named above, and leave it out of the job if that fails too";
    case gpuwire::Status::nccl:
      return "run again with NCCL_DEBUG=WARN; between hosts, name a working interface in NCCL_SOCKET_IFNAME";
    case gpuwire::Status::system:
      return "see ulimit -a on the host named above; between hosts, name an open interface in GPUWIRE_SOCKET_IFNAME";
    default:
      return "look at the rank named above and at its host; NCCL_DEBUG=WARN and GPUWIRE_LOG=info say more";
  }
}

std::string failure_text(const gpuwire::Error& error) {
  return "FAILED: " + std::string(error.what()) + "\nRemedy: " + remedy_for(error.status()) + ".\n";
}

/// Ends the job when some rank may never reach MPI_Finalize.
[[noreturn]] void abandon(const Job& job) {
  // The launcher kills every rank when one leaves: give rank 0 time to speak.
  if (job.rank != 0) sleep(3);
  std::_Exit(exit_failed);
}

int run(const Job& job, const Options& options) {
  job.say(std::string("gpuwire ") + gpuwire::version() + ", " + std::to_string(job.size) + " ranks\n");
  Local local(job, options);
  if (!all_ready(job, options, local)) return exit_failed;
  if (!local.why_no_gpu.empty()) job.say("No GPU is checked (" + local.why_no_gpu + ")\n");

  gpuwire::Config config;
  const double unless_given = setting("GPUWIRE_TIMEOUT_S").empty() ? default_timeout_s : 0;
  config.timeout = gpuwire::Seconds(options.timeout_s.value_or(unless_given));
  gpuwire::Communicator comm;
  try {
    comm = gpuwire::Communicator(MPI_COMM_WORLD, config);
    job.say("Ranks:\n" + job.gather("  " + comm.describe() + "\n"));
    if (comm.transport() == gpuwire::Transport::mpi && local.why_no_gpu.empty()) {
      job.say("Note: device memory that goes through MPI is staged on the host. NCCL, which avoids that, needs a GPU "
              "for each rank.\n");
    }
    const std::vector<Link> mine = measure_links(job, options, comm, *local.probe);
    comm.destroy();
    const std::vector<Link> links = job.gather(mine);
    return job.count(job.rank == 0 && judge(job, options, links) != exit_ok) ? exit_failed : exit_ok;
  } catch (const gpuwire::Error& error) {
    job.say(failure_text(error));
    comm.abort(error.what());
  } catch (const std::exception& error) {
    comm.abort(error.what());
    std::fprintf(stderr, "FAILED: %s: %s\n", job.name().c_str(), error.what());
  }
  abandon(job);
}

}  // namespace
}  // namespace check

int main(int argc, char** argv) {
  check::Options options;
  try {
    options = check::parse_options(argc, argv);
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "gpuwire-check: %s (see --help)\n", error.what());
    return check::exit_usage;
  }
  // Without MPI, which a login node may refuse to start.
  if (options.help || options.version) {
    std::printf("gpuwire-check %s\n%s", gpuwire::version(), options.help ? check::usage : "");
    return check::exit_ok;
  }

  MPI_Init(&argc, &argv);
  const int verdict = check::run(check::Job(), options);
  MPI_Finalize();
  return verdict;
}
