// The file of --report. Each section is written as soon as it is known, so that a job that is killed leaves the rest.
#pragma once

#include <fstream>
#include <string>

namespace check {

class Report {
 public:
  /// Until this is called, sections go nowhere.
  void open(const std::string& path);
  void add(const std::string& section, const std::string& lines);

  /// Why the file could not be opened or written; empty while all is well.
  const std::string& problem() const { return problem_; }

 private:
  void write(const std::string& text);

  std::string path_, problem_;
  std::ofstream file_;
};

}  // namespace check
