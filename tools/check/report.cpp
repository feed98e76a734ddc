#include "report.hpp"

#include <cerrno>
#include <cstring>

namespace check {

void Report::open(const std::string& path) {
  path_ = path;
  file_.open(path);
  write("gpuwire-check report, format 1. It ends with [verdict], unless the job was killed.\n");
}

void Report::add(const std::string& section, const std::string& lines) {
  if (file_.is_open()) write("\n[" + section + "]\n" + lines);
}

void Report::write(const std::string& text) {
  if (!problem_.empty() || file_ << text << std::flush) return;
  const char* reason = std::strerror(errno);
  problem_ = "cannot write the report to '" + path_ + "': " + reason;
}

}  // namespace check
