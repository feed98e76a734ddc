#include "options.hpp"

#include <charconv>
#include <cstdlib>
#include <map>
#include <string>

namespace check {

const char* const usage = R"(usage: mpirun -n RANKS gpuwire-check [options]

Shows each rank's host, GPU, driver, NCCL and transport, and the routes between pairs of ranks.
Verifies each route, and measures its latency and bandwidth. Launch it just as you will launch the job.

  --bytes SIZE    the message that is verified and timed, such as 4096, 64K or 1G (default 16M);
                  on a route that does not take that size, the nearest that it does take
  --report FILE   also write versions, GPUs, settings, routes, timings and the verdict to FILE
  --timeout S     seconds to wait for a rank (default: GPUWIRE_TIMEOUT_S, else 60)
  --all-pairs     measure every pair; the default up to 16 ranks, then log2(RANKS) pairs a rank
  --require-gpu   fail rather than check host memory when a rank has no GPU
  --strict        fail when a link is slow
  --verbose       list every link, however many
  --version, --help

Exit status: 0 all is well, 1 something is wrong, 2 bad usage, or FILE cannot be opened.
)";

namespace {

std::size_t parse_size(const std::string& text) {
  static const std::map<std::string, int> shifts = {{"", 0},   {"K", 10}, {"k", 10},   {"KiB", 10}, {"M", 20},
                                                    {"m", 20}, {"G", 30}, {"MiB", 20}, {"g", 30},   {"GiB", 30}};
  constexpr std::size_t largest = std::size_t{1} << 40;
  std::size_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto unit = shifts.find(rest);
  if (error != std::errc() || unit == shifts.end() || number == 0 || number > largest >> unit->second) {
    throw std::invalid_argument("--bytes takes a size from 1 to 1024G, such as 4096, 64K or 1G, not '" + text + "'");
  }
  return number << unit->second;
}

double parse_seconds(const std::string& text) {
  char* rest = nullptr;
  const double seconds = std::strtod(text.c_str(), &rest);
  if (*rest != '\0' || !(seconds > 0)) {
    throw std::invalid_argument("--timeout takes a positive number of seconds, not '" + text + "'");
  }
  return seconds;
}

std::string parse_file(const std::string& text) {
  if (text.empty() || text.rfind("--", 0) == 0) {
    throw std::invalid_argument("--report takes the name of a file, not '" + text + "'");
  }
  return text;
}

}  // namespace

Options parse_options(int argc, char** argv) {
  Options options;
  const std::map<std::string, bool*> flags = {
      {"--all-pairs", &options.all_pairs}, {"--require-gpu", &options.require_gpu}, {"--strict", &options.strict},
      {"--verbose", &options.verbose},     {"--version", &options.version},         {"--help", &options.help},
      {"-h", &options.help}};
  for (int at = 1; at < argc; ++at) {
    const std::string argument = argv[at];
    const std::size_t equals = argument.find('=');
    const std::string name = argument.substr(0, equals);
    const auto value = [&]() -> std::string {
      if (equals != std::string::npos) return argument.substr(equals + 1);
      if (++at == argc) throw std::invalid_argument(name + " needs a value");
      return argv[at];
    };
    if (const auto flag = flags.find(argument); flag != flags.end()) {
      *flag->second = true;
    } else if (name == "--bytes") {
      options.bytes = parse_size(value());
    } else if (name == "--timeout") {
      options.timeout_s = parse_seconds(value());
    } else if (name == "--report") {
      options.report = parse_file(value());
    } else {
      throw std::invalid_argument("unknown argument '" + argument + "'");
    }
  }
  for (int at = 1; at < argc; ++at) options.command += std::string(" ") + argv[at];
  return options;
}

}  // namespace check
