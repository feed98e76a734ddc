#pragma once

#include "platform.hpp"
#include "timing.hpp"

namespace bench {

// On rank 0, prints each result and rewrites the JSON as it comes, so that a run that is cut short loses nothing.
class Report {
 public:
  // Collective.
  Report(const Rig &rig, Facts facts);

  void add_row(const RowResult &row);
  void add_cost(const std::string &name, double value);
  bool all_correct() const { return all_correct_; }

 private:
  void save() const;

  const Rig &rig_;
  Facts facts_;
  std::vector<std::string> rows_, costs_;  // as JSON
  bool all_correct_ = true;
};

}  // namespace bench
