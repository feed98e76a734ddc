#include "options.hpp"

#include "util.hpp"

#include <gpuwire.h>

#include <cstdio>
#include <cstdlib>

namespace suite {
namespace {

constexpr Setup setups[] = {
    {"host", GPUWIRE_TRANSPORT_HOST, false, Hosts::one},
    {"ipc", GPUWIRE_TRANSPORT_IPC, true, Hosts::one},
    {"nccl-net", GPUWIRE_TRANSPORT_NCCL, true, Hosts::one_for_each_rank, true},
    {"nccl-p2p", GPUWIRE_TRANSPORT_NCCL, true, Hosts::one, false, true},
    {"nccl-p2p-hosts", GPUWIRE_TRANSPORT_NCCL, true, Hosts::one_for_each_rank, false, true},
    {"nccl-p2p-nodirect", GPUWIRE_TRANSPORT_NCCL, true, Hosts::one, false, true, false, true},
    {"nccl-two-hosts", GPUWIRE_TRANSPORT_NCCL, true, Hosts::two_interleaved, true, true},
    {"nccl", GPUWIRE_TRANSPORT_NCCL, true, Hosts::one, false, false, true},
    {"mpi-host", GPUWIRE_TRANSPORT_MPI, false, Hosts::of_growing_size},
    {"mpi-gpu", GPUWIRE_TRANSPORT_MPI, true, Hosts::two},
    {"mpi-only-host", GPUWIRE_TRANSPORT_MPI, false, Hosts::one},
    {"mpi-only-gpu", GPUWIRE_TRANSPORT_MPI, true, Hosts::one},
};

constexpr char usage[] = R"(usage: gpuwire-suite PART [OPTION ...] [FILTER ...]

Tests gpuwire through its C ABI, on ranks that it starts itself.

PART
  conformance       matching, streams, memory, collectives and bad input
  faults            ranks that die, abort, stall, fork or disagree; suspensions and broken links
  soak              faults at random moments
  cycles            creates and destroys communicators, and looks for leaks
  layouts           a short run of strided messages, for compute-sanitizer

OPTION
  --setup NAME      host (the default); on one GPU: ipc, nccl-net, and with NCCL 2.30.3 nccl-p2p,
                    nccl-p2p-nodirect, nccl-p2p-hosts, nccl-two-hosts; with a GPU for each rank: nccl;
                    through MPI: mpi-host, mpi-gpu, mpi-only-host, mpi-only-gpu
  --mpi NAME        have MPI start the ranks, and give it to gpuwire: built (the default for
                    the mpi set-ups) or other, which is a second one if the build found one
  --mpi-threads L   funneled (the default), serialized or multiple
  --ranks N         4, mostly 3 on NCCL, 6 on mpi-host; some cases have a number of their own
  --jobs N          cases to run side by side
  --seed N          1
  --count N         faults in a soak, cycles, or replays of graphs
  --timeout S       the communicator's timeout in cases that run into it: 1
  --slack S         seconds added to every time limit, for a busy machine
  --quick           a tenth of the rounds, and fewer and smaller cases
  --max-failures N  stop after this many
  --list            print the names of the cases
  --verbose         print what the ranks wrote, also when a case passes
  --quiet           print no line for a case that passes

FILTER selects the cases whose name contains it; -FILTER leaves them out.

The exit status is 0 if no case failed, 1 if one did, 2 for bad usage, and 77 if this machine
cannot run the set-up (1 with GPUWIRE_TEST_REQUIRE_GPU=1).
)";

[[noreturn]] void reject(const std::string &complaint) {
  std::fprintf(stderr, "gpuwire-suite: %s; see --help\n", complaint.c_str());
  std::exit(2);
}

template <class Number>
Number parse_number(const std::string &option, const std::string &value, Number lowest, Number highest) {
  std::istringstream stream(value);
  Number number{};
  if (!(stream >> number) || !stream.eof() || number < lowest || number > highest) {
    reject(text(option, " takes a number from ", lowest, " to ", highest, ", not '", value, "'"));
  }
  return number;
}

Setup find_setup(const std::string &name) {
  for (const Setup &setup : setups) {
    if (name == setup.name) return setup;
  }
  reject("there is no set-up called '" + name + "'");
}

int32_t find_thread_level(const std::string &name) {
  if (name == "funneled") return GPUWIRE_THREAD_FUNNELED;
  if (name == "serialized") return GPUWIRE_THREAD_SERIALIZED;
  if (name == "multiple") return GPUWIRE_THREAD_MULTIPLE;
  reject("there is no thread level called '" + name + "'");
}

} // namespace

bool Setup::nccl() const { return transport == GPUWIRE_TRANSPORT_NCCL; }

bool Setup::mpi() const { return transport == GPUWIRE_TRANSPORT_MPI; }

int32_t Setup::transport_of(int ranks) const {
  if (!automatic() || ranks > 1) return transport;
  return on_gpu ? GPUWIRE_TRANSPORT_NCCL : GPUWIRE_TRANSPORT_HOST;
}

int Setup::usual_ranks() const { return hosts == Hosts::of_growing_size ? 6 : nccl() && hosts != Hosts::two_interleaved ? 3 : 4; }

int Setup::host_of(int rank, int ranks) const {
  // Of four ranks in a ring, each has a neighbour on either host, and the first two are apart.
  if (hosts == Hosts::two_interleaved) return (rank + 1) / 2 % 2;
  if (hosts != Hosts::of_growing_size) return hosts == Hosts::one ? 0 : hosts == Hosts::two ? 2 * rank / ranks : rank;
  int host = 0;
  while (rank > host) rank -= ++host;
  return host;
}

std::vector<std::string> Setup::environment(int rank, int ranks) const {
  std::vector<std::string> variables = {text("GPUWIRE_TRANSPORT=", automatic() ? "auto" : gpuwire_transport_name(transport)),
                                        "GPUWIRE_SOCKET_IFNAME=lo", "NCCL_SOCKET_IFNAME=lo"};
  if (nccl_network) variables.push_back(text("NCCL_HOSTID=suite-host-", host_of(rank, ranks)));
  // Under MPS, two ranks' blocks would otherwise fill the GPU while they wait for a third's.
  if (nccl_shares) variables.insert(variables.end(), {"NCCL_MULTI_RANK_GPU_ENABLE=1", "NCCL_MAX_CTAS=8"});
  variables.push_back(direct_is_off ? "GPUWIRE_DIRECT=off" : "GPUWIRE_DIRECT=on");
  if (several_hosts()) variables.push_back(text("GPUWIRE_HOST_ID=suite-host-", host_of(rank, ranks)));
  return variables;
}

Options Options::parse(int argc, char **argv) {
  Options options;
  options.setup = setups[0];
  for (int index = 1; index < argc; ++index) {
    const std::string word = argv[index];
    const auto value = [&]() -> std::string {
      if (++index == argc) reject(word + " needs a value");
      return argv[index];
    };
    if (word == "--help") {
      std::fputs(usage, stdout);
      std::exit(0);
    }
    if (word == "--setup") options.setup = find_setup(value());
    else if (word == "--ranks") options.ranks = parse_number(word, value(), 2, max_ranks);
    else if (word == "--jobs") options.jobs = parse_number(word, value(), 1, 64);
    else if (word == "--seed") options.seed = parse_number<int64_t>(word, value(), 0, INT64_MAX);
    else if (word == "--count") options.count = parse_number(word, value(), 1, 1000000);
    else if (word == "--timeout") options.timeout = parse_number(word, value(), 0.1, 60.0);
    else if (word == "--slack") options.slack = parse_number(word, value(), 0.0, 600.0);
    else if (word == "--max-failures") options.max_failures = parse_number(word, value(), 1, 1000000);
    else if (word == "--worker") options.worker = parse_number(word, value(), 0, max_ranks - 1);
    else if (word == "--inherit") options.inherit = value();
    else if (word == "--mpi") options.mpi = value();
    else if (word == "--mpi-threads") options.thread_level = find_thread_level(value());
    else if (word == "--quick") options.quick = true;
    else if (word == "--list") options.list = true;
    else if (word == "--verbose") options.verbose = true;
    else if (word == "--quiet") options.quiet = true;
    else if (word.empty() || word.rfind("--", 0) == 0) reject("there is no option '" + word + "'");
    else if (options.part.empty()) options.part = word;
    else options.filters.push_back(word);
  }
  if (options.part.empty()) reject("name a part");
  if (options.ranks == 0) options.ranks = options.setup.usual_ranks();
  if (options.mpi.empty() && options.setup.mpi()) options.mpi = "built";
  if (options.thread_level == 0) options.thread_level = GPUWIRE_THREAD_FUNNELED;
  return options;
}

bool Options::needs_caller() const { return setup.mpi() && thread_level != GPUWIRE_THREAD_MULTIPLE; }

bool Options::selects(const std::string &name) const {
  bool any_wanted = false, wanted = false;
  for (const std::string &filter : filters) {
    if (filter[0] == '-') {
      if (contains(name, filter.substr(1))) return false;
    } else {
      any_wanted = true;
      wanted = wanted || contains(name, filter);
    }
  }
  return wanted || !any_wanted;
}

int Options::rounds(int on_host, int on_ipc, int on_nccl) const {
  const int full = setup.host() && !setup.mpi() ? on_host : setup.nccl() ? on_nccl : on_ipc;
  return quick ? std::max(std::min(full, 4), full / 10) : full;
}

} // namespace suite
