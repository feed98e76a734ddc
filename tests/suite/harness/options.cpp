#include "options.hpp"

#include "util.hpp"

#include <gpuwire.h>

#include <cstdio>
#include <cstdlib>

namespace suite {
namespace {

constexpr Setup setups[] = {
    {"host", GPUWIRE_TRANSPORT_HOST, false, false, false, false},
    {"ipc", GPUWIRE_TRANSPORT_IPC, false, false, false, false},
    {"nccl-net", GPUWIRE_TRANSPORT_NCCL, true, false, true, false},
    {"nccl-p2p", GPUWIRE_TRANSPORT_NCCL, false, true, false, false},
    {"nccl-p2p-hosts", GPUWIRE_TRANSPORT_NCCL, false, true, true, false},
    {"nccl", GPUWIRE_TRANSPORT_NCCL, false, false, false, true},
};

constexpr char usage[] = R"(usage: gpuwire-suite PART [OPTION ...] [FILTER ...]

Tests gpuwire through its C ABI, on ranks that it starts itself.

PART
  conformance       matching, streams, memory, reductions and bad input
  faults            ranks that die, abort, stall, fork or disagree; suspensions and broken links
  soak              faults at random moments
  cycles            creates and destroys communicators, and looks for leaks
  layouts           a short run of strided messages, for compute-sanitizer

OPTION
  --setup NAME      host (the default); on one GPU: ipc, nccl-net, nccl-p2p, nccl-p2p-hosts
                    (the last two need NCCL 2.30.3); with a GPU for each rank: nccl
  --ranks N         4, or 3 on NCCL; some cases have a number of their own
  --jobs N          cases to run side by side
  --seed N          1
  --count N         faults in a soak, or cycles
  --timeout S       the communicator's timeout in cases that run into it: 1
  --slack S         seconds added to every time limit, for a busy machine
  --quick           a tenth of the rounds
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

} // namespace

bool Setup::host() const { return transport == GPUWIRE_TRANSPORT_HOST; }

bool Setup::nccl() const { return transport == GPUWIRE_TRANSPORT_NCCL; }

std::vector<std::string> Setup::environment(int rank) const {
  std::vector<std::string> variables = {text("GPUWIRE_TRANSPORT=", gpuwire_transport_name(transport)),
                                        "GPUWIRE_SOCKET_IFNAME=lo", "NCCL_SOCKET_IFNAME=lo"};
  if (nccl_network) variables.push_back(text("NCCL_HOSTID=suite-host-", rank));
  if (nccl_shares) variables.push_back("NCCL_MULTI_RANK_GPU_ENABLE=1");
  if (distinct_hosts) variables.push_back(text("GPUWIRE_HOST_ID=suite-host-", rank));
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
    else if (word == "--quick") options.quick = true;
    else if (word == "--list") options.list = true;
    else if (word == "--verbose") options.verbose = true;
    else if (word == "--quiet") options.quiet = true;
    else if (word.empty() || word.rfind("--", 0) == 0) reject("there is no option '" + word + "'");
    else if (options.part.empty()) options.part = word;
    else options.filters.push_back(word);
  }
  if (options.part.empty()) reject("name a part");
  if (options.ranks == 0) options.ranks = options.setup.nccl() ? 3 : 4;
  return options;
}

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
  const int full = setup.host() ? on_host : setup.nccl() ? on_nccl : on_ipc;
  return quick ? std::max(std::min(full, 4), full / 10) : full;
}

} // namespace suite
