#include "report.hpp"

#include <sched.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <set>

#include "example.h"

namespace bench {
namespace {

std::string quote(const std::string &text) {
  std::string quoted = "\"";
  for (const char c : text) {
    char escape[8];
    std::snprintf(escape, sizeof escape, "\\u%04x", static_cast<unsigned char>(c));
    const bool plain = static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\';
    quoted += plain ? std::string(1, c) : escape;
  }
  return quoted + '"';
}

std::string member(const std::string &name, const std::string &json) { return quote(name) + ": " + json; }

std::string number(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.6g", value);
  return text;
}

std::string join(const std::vector<std::string> &items, const std::string &separator) {
  std::string joined;
  for (const std::string &item : items) joined += (joined.empty() ? "" : separator) + item;
  return joined;
}

std::string object(const std::vector<std::string> &members) { return "{" + join(members, ", ") + "}"; }

std::string to_json(const RowResult &row) {
  std::vector<std::string> timings;
  for (const Timing &timing : row.timings) {
    timings.push_back(object({member("contender", quote(timing.contender)),
                              member("median_us", number(timing.median_us)),
                              member("p99_us", number(timing.p99_us)),
                              member("mean_us", number(timing.mean_us)),
                              member("samples", std::to_string(timing.samples)),
                              member("correct", timing.correct ? "true" : "false")}));
  }
  std::vector<std::string> members{member("name", quote(row.name)), member("messages", std::to_string(row.messages)),
                                   member("bytes", std::to_string(row.bytes))};
  if (!row.route.empty()) members.push_back(member("route", quote(row.route)));
  members.push_back(member("timings", "[\n    " + join(timings, ",\n    ") + "]"));
  return object(members);
}

std::string cpu_model() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.rfind("model name", 0) == 0 && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "unknown";
}

std::string usable_cpus() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::to_string(CPU_COUNT(&cores)) : "unknown";
}

// Collective. With GPUWIRE_HOST_ID, the ranks of one machine can stand for several hosts.
size_t count_hosts(int ranks) {
  char machine[MPI_MAX_PROCESSOR_NAME];
  int length;
  MPI_Get_processor_name(machine, &length);
  const char *given = getenv("GPUWIRE_HOST_ID");
  const uint64_t mine = std::hash<std::string>()(given && *given ? given : machine);
  std::vector<uint64_t> all(ranks);
  MPI_Allgather(&mine, 1, MPI_UINT64_T, all.data(), 1, MPI_UINT64_T, MPI_COMM_WORLD);
  return std::set(all.begin(), all.end()).size();
}

std::string mpi_version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING];
  int length;
  MPI_Get_library_version(text, &length);
  return {text, std::strcspn(text, ",\n")};
}

}  // namespace

Report::Report(const Rig &rig, Facts facts) : rig_(rig), facts_(std::move(facts)) {
  facts_["hosts"] = std::to_string(count_hosts(rig.ranks));
  if (rig.rank != 0) return;
  if (const char *direct = getenv("GPUWIRE_DIRECT")) facts_["direct"] = direct;
  facts_["cpus per rank"] = usable_cpus();
  facts_["cpu"] = cpu_model();
  facts_["mpi"] = mpi_version();
  facts_["gpuwire"] = gpuwire_version();
  std::printf("%s\n  ranks: %d\n  transport: %s\n", rig.options.command.c_str(), rig.ranks,
              gpuwire_transport_name(gpuwire_transport(rig.comm)));
  for (const auto &[subject, fact] : facts_) std::printf("  %s: %s\n", subject.c_str(), fact.c_str());
  std::printf("\n%-21s %-21s %11s %11s %8s %13s\n", "row", "contender", "median us", "p99 us", "samples",
              "gpuwire/this");
  save();
}

void Report::add_row(const RowResult &row) {
  for (const Timing &timing : row.timings) all_correct_ = all_correct_ && timing.correct;
  if (rig_.rank != 0 || row.timings.empty()) return;
  const Timing &first = row.timings[0];
  const bool has_ratios = first.contender == (row.name == "vary" ? "gpuwire-rebuilt" : "gpuwire");
  for (const Timing &timing : row.timings) {
    std::printf("%-21s %-21s %11.2f %11.2f %8zu", row.name.c_str(), timing.contender.c_str(), timing.median_us,
                timing.p99_us, timing.samples);
    if (has_ratios && &timing != &first) std::printf(" %13.3f", first.median_us / timing.median_us);
    std::puts(timing.correct ? "" : "  WRONG BYTES");
  }
  std::puts("");
  rows_.push_back(to_json(row));
  save();
}

void Report::add_cost(const std::string &name, double value) {
  if (rig_.rank != 0) return;
  std::printf("%s = %.4g\n", name.c_str(), value);
  costs_.push_back(member(name, number(value)));
  save();
}

void Report::save() const {
  std::fflush(stdout);
  const Options &options = rig_.options;
  if (options.json.empty()) return;
  const std::string transport = gpuwire_transport_name(gpuwire_transport(rig_.comm));
  std::vector<std::string> machine;
  for (const auto &[subject, fact] : facts_) machine.push_back(member(subject, quote(fact)));
  const std::vector<std::string> members{
      member("label", quote(options.label.empty() ? transport + std::to_string(rig_.ranks) : options.label)),
      member("command", quote(options.command)),
      member("transport", quote(transport)),
      member("ranks", std::to_string(rig_.ranks)),
      member("machine", object(machine)),
      member("rows", "[\n  " + join(rows_, ",\n  ") + "]"),
      member("costs", object(costs_))};

  std::ofstream file(options.json);
  file << "{" << join(members, ",\n ") << "}\n";
  file.close();
  if (!file) fail(options.json.c_str(), std::strerror(errno));
}

}  // namespace bench
