// The command line of gpuwire-check.
#pragma once

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>

namespace check {

struct Options {
  std::size_t bytes = std::size_t{16} << 20;
  std::optional<double> timeout_s;
  std::optional<std::string> report;
  bool all_pairs = false;
  bool require_gpu = false;
  bool strict = false;
  bool verbose = false;
  bool help = false;
  bool version = false;
  std::string command = "gpuwire-check";  ///< With its arguments, for the report.
};

/// Up to this many ranks, every pair is measured.
inline constexpr int all_pairs_up_to = 16;

extern const char* const usage;

/// Throws std::invalid_argument, which names the argument at fault.
Options parse_options(int argc, char** argv);

}  // namespace check
