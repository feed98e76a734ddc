#include "facts.hpp"

#include <gpuwire.h>
#include <sys/utsname.h>

#include <cstring>
#include <ctime>
#include <fstream>
#include <map>
#include <sstream>

#include "environment.hpp"

namespace check {
namespace {

std::string mpi_version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
  int length = 0;
  MPI_Get_library_version(text, &length);
  return {text, std::strcspn(text, ",\n")};
}

std::string now() {
  const std::time_t seconds = std::time(nullptr);
  std::tm parts{};
  char text[32] = "";
  std::strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&seconds, &parts));
  return text;
}

/// Such as "0-3, 6", of ranks in ascending order.
std::string ranges(const std::vector<int>& ranks) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += (first > 0 ? ", " : "") + std::to_string(ranks[first]);
    if (last > first) text += "-" + std::to_string(ranks[last]);
  }
  return text;
}

}  // namespace

std::string run_facts(const Job& job, const Options& options) {
  return "  time: " + now() + "\n  command: " + options.command + "\n  ranks: " + std::to_string(job.size) +
         "\n  gpuwire: " + gpuwire_version() + "\n  mpi: " + mpi_version() + "\n";
}

std::string machine_facts(const Job& job, const std::string& gpu) {
  utsname system{};
  uname(&system);
  std::string module;
  std::getline(std::ifstream("/sys/module/nvidia/version"), module);
  return job.gather("  " + job.name() + ": " + system.sysname + " " + system.release + " " + system.machine +
                    ", NVIDIA kernel module " + (module.empty() ? "not found" : module) + ", " + gpu + "\n");
}

std::string variable_facts(const Job& job) {
  // An empty line ends each rank's variables.
  std::string mine;
  for (const std::string& variable : relevant_variables()) mine += variable + "\n";
  std::istringstream all(job.gather(mine + "\n"));

  std::map<std::string, std::vector<int>> holders;
  int rank = 0;
  for (std::string line; std::getline(all, line); rank += line.empty()) {
    if (!line.empty()) holders[line].push_back(rank);
  }
  std::string text;
  for (const auto& [variable, ranks] : holders) {
    const bool is_everywhere = static_cast<int>(ranks.size()) == job.size;
    const std::string whose = is_everywhere ? "all ranks" : (ranks.size() == 1 ? "rank " : "ranks ") + ranges(ranks);
    text += "  " + variable + "  (" + whose + ")\n";
  }
  return text.empty() ? "  none set\n" : text;
}

}  // namespace check
