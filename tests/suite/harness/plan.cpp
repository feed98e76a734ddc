#include "plan.hpp"

#include "util.hpp"

#include <cstdlib>

namespace suite {

Case &Case::with_ranks(int count) {
  ranks = count;
  return *this;
}

Case &Case::lasting(double limit) {
  seconds = limit;
  return *this;
}

Case &Case::in_own_processes(std::vector<std::string> variables) {
  isolated = true;
  environment = std::move(variables);
  return *this;
}

Case &Case::on_threads() {
  threads = true;
  // With fewer hardware queues than streams, one rank's parked stream can hold up another's.
  return in_own_processes({"CUDA_DEVICE_MAX_CONNECTIONS=32"});
}

Case &Case::without_aslr() {
  fixed_addresses = true;
  return in_own_processes();
}

Case &Case::reviewed_by(Review review) {
  reviews.push_back(std::move(review));
  return *this;
}

Case &Case::with_reports(int count, int warnings) {
  if (std::getenv("GPUWIRE_LOG")) return *this;
  return reviewed_by([=](const SharedBlock &, int, const std::string &output) {
    int found = 0, warned = 0;
    for (const std::string &line : split(output, '\n')) {
      if (line.rfind("gpuwire", 0) == 0) ++(line.find(": warning: ") == std::string::npos ? found : warned);
    }
    if (warned != warnings) return text("expected ", warnings, " warnings on standard error, but found ", warned);
    return found == count ? "" : text("expected ", count, " reports on standard error, but found ", found);
  });
}

Case &Plan::add(std::string name, std::function<void(Rank &)> body) {
  Case &added = cases.emplace_back();
  added.name = std::move(name);
  added.body = std::move(body);
  added.ranks = options.ranks;
  added.seconds += 20 * options.timeout;
  return added;
}

void Plan::add_both(const std::string &name, const std::function<void(Rank &, bool)> &body) {
  add(name, [body](Rank &rank) { body(rank, false); });
  add(name + "/committed", [body](Rank &rank) { body(rank, true); });
}

} // namespace suite
