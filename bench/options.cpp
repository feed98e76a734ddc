#include "options.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "example.h"
#include "loops/state.hpp"
#include "platform.hpp"
#include "workload.hpp"

namespace bench {
namespace {

using Names = std::vector<std::string>;

const char usage[] = R"(usage: mpirun -n RANKS gpuwire-bench[-cuda] [flags]
  --transport NAME  auto (the default), nccl, ipc, host or mpi
  --rows LIST       what to time, separated by commas; full by default
                      26x4KiB         that many messages to the next rank: B, KiB, MiB or GiB, in multiples of 8 B
                      faces128        the six strided faces of a block of 128^3 doubles
                      heat128         a heat3d step, 128^3 a rank, with its interior overlapped
                      heat128-serial  the same with no overlap
                      allreduce       an 8-byte sum; allreduce-host is one in host memory
                      costs           allocations, growth with messages, device memory, CPU use in a long wait
                      quick, sweep, full: sets of the above
                      halo, cg, vary  whole time loops; loops is all three
                      halo-graph, cg-graph  those two as replays of a CUDA graph of 20 steps; graphs is both
                      indexed, migrate  loops too: a halo given by index lists, and particles with their counts
                      broadcast-4KiB  that many bytes from each rank in turn; fixedroot-4KiB always from rank 0
                      allgather-4KiB, alltoall-4KiB  with parts of that size
                                      with -host after the size, the call for host memory
                      collectives, collectives-host: those four from 8 B to 64 MiB
                      minloc          the location of a minimum, in host memory
                      sum-1GiB        an exact sum of that many bytes of doubles, 264 at least
                      sum-1GiB-wide   the same, spread over 600 binades; sums is both
  --peers LIST      time only these; by default all that the machine has
  --skip LIST       leave these out
  --seconds S       time budget of each row; 0.5 by default
  --steps N         of a loop's turn; 1000 by default, and rounded up to whole replays of a graph
  --json FILE       results, rewritten after each row
  --label TEXT      names this run in the JSON
  --progress FILE   rewritten at each turn, with the name of the contender whose turn it is
contenders:)";

const Names contenders = {
    "gpuwire", "gpuwire-uncommitted", "gpuwire-rebuilt",
    "nccl", "nccl-nonblocking", "nccl-graph", "nccl-packed", "nccl-packed-graph",
    "cuda-mpi", "cuda-mpi-persistent", "cuda-mpi-packed", "staged-mpi", "staged-mpi-pipelined",
    "mpi", "mpi-persistent", "mpi-packed", "copy", "flagged", "nvshmem", "cub"};

void refuse(const std::string &reason, int exit_status = EXIT_USAGE) {
  std::string text = reason + (reason.empty() ? "" : "\n") + usage;
  for (size_t i = 0; i < contenders.size(); ++i) text += (i % 6 == 0 ? "\n  " : " ") + contenders[i];
  decline(exit_status, text.c_str());
}

bool holds(const Names &names, const std::string &name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

Names split(const std::string &list) {
  if (list.empty()) refuse("a list is empty");
  Names names;
  std::istringstream stream(list);
  for (std::string name; std::getline(stream, name, ',');) names.push_back(name);
  return names;
}

Names parse_contenders(const std::string &list) {
  const Names names = split(list);
  for (const std::string &name : names) {
    if (!holds(contenders, name)) refuse("no contender is called '" + name + "'");
  }
  return names;
}

// A CPU gets smaller work, to finish in about the same time.
void add_rows(Options &options, const std::string &list) {
  const std::string heat = on_gpu ? "heat128" : "heat48";
  for (const std::string &name : split(list)) {
    if (name == "quick") {
      add_rows(options, "1x16B,1x64KiB,26x4KiB,130x4KiB,1x16MiB," + heat + "," + heat + "-serial,allreduce");
    } else if (name == "sweep") {
      add_rows(options, "1x8B,1x16B,1x128B,1x1KiB,1x8KiB,1x64KiB,1x256KiB,1x1MiB,1x4MiB,1x16MiB,1x64MiB");
      if (on_gpu) add_rows(options, "1x256MiB,1x1GiB");
    } else if (name == "full") {
      add_rows(options, "quick,allreduce-host,faces128,sweep,costs");
    } else if (name == "loops") {
      add_rows(options, "halo,cg,vary");
    } else if (name == "graphs") {
      add_rows(options, "halo-graph,cg-graph");
    } else if (name == "collectives" || name == "collectives-host") {
      for (const std::string collective : {"broadcast-", "fixedroot-", "allgather-", "alltoall-"}) {
        for (const char *size : {"8B", "1KiB", "32KiB", "1MiB", "8MiB", "64MiB"}) {
          add_rows(options, collective + size + (name == "collectives" ? "" : "-host"));
        }
      }
    } else if (name == "sums") {
      add_rows(options, on_gpu ? "sum-1GiB,sum-1GiB-wide" : "sum-128MiB,sum-128MiB-wide");
    } else if (const std::optional<Loop> loop = parse_loop(name, options.steps)) {
      if (loop->in_graph && !on_gpu) refuse("'" + name + "' is a CUDA graph, which only gpuwire-bench-cuda can run");
      if (!holds(options.loops, name)) options.loops.push_back(name);
    } else if (name == "costs") {
      options.costs = true;
    } else if (!parse_row(name)) {
      refuse("'" + name + "' is not a row, or is over the limits: 1000000 messages, 8 GiB, 512^3 cells");
    } else {
      Names &rows = parse_row(name)->is_collective() ? options.collectives : options.rows;
      if (!holds(rows, name)) rows.push_back(name);
    }
  }
}

int32_t parse_transport(const std::string &name) {
  const Names allowed = on_gpu ? Names{"auto", "nccl", "ipc", "mpi"} : Names{"auto", "host", "mpi"};
  if (!holds(allowed, name)) {
    refuse("gpuwire-bench runs on host or mpi, and gpuwire-bench-cuda on nccl, ipc or mpi: not " + name);
  }
  int32_t transport = GPUWIRE_TRANSPORT_AUTO;
  while (name != gpuwire_transport_name(transport)) ++transport;
  return transport;
}

double parse_seconds(const std::string &text) {
  char *end;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(seconds > 0 && seconds <= 3600)) refuse("--seconds must be above 0 and at most 3600");
  return seconds;
}

}  // namespace

bool Options::wants(const std::string &contender) const {
  return (peers.empty() || holds(peers, contender)) && !holds(skipped, contender);
}

Options parse_options(int argc, char **argv) {
  Options options;
  const std::string program = argv[0];
  options.command = program.substr(program.rfind('/') + 1);
  std::string rows = "full";
  for (int i = 1; i < argc; i += 2) {
    const std::string flag = argv[i];
    if (flag == "--help") refuse("", EXIT_SUCCESS);
    if (i + 1 == argc) refuse("'" + flag + "' is not a flag, or lacks its value");
    const std::string value = argv[i + 1];
    if (flag == "--transport") {
      options.transport = parse_transport(value);
    } else if (flag == "--rows") {
      rows = value;
    } else if (flag == "--peers") {
      options.peers = parse_contenders(value);
    } else if (flag == "--skip") {
      options.skipped = parse_contenders(value);
    } else if (flag == "--seconds") {
      options.seconds = parse_seconds(value);
    } else if (flag == "--steps") {
      if (!parse_int(value.c_str(), 1, 10000, &options.steps)) refuse("--steps must be from 1 to 10000");
    } else if (flag == "--progress") {
      options.progress = value;
    } else if (flag == "--json") {
      options.json = value;
    } else if (flag == "--label") {
      options.label = value;
    } else {
      refuse("'" + flag + "' is not a flag");
    }
    if (!holds({"--json", "--progress", "--label"}, flag)) options.command += " " + flag + " " + value;
  }
  add_rows(options, rows);
  // Graphs go last: once a communicator has been captured, its plain launches are slower too.
  const auto is_plain = [&](const std::string &name) { return !parse_loop(name, options.steps)->in_graph; };
  std::stable_partition(options.loops.begin(), options.loops.end(), is_plain);
  return options;
}

}  // namespace bench
