#include "collectives/contender.hpp"

#include <cmath>
#include <utility>

#include "ranks.hpp"

namespace bench {

Distribution::Distribution(const Rig &rig, const Workload &work)
    : Contender(rig, work),
      host_arena_(on_gpu && work.row.in_host_memory ? work.arena.size() : 0),
      kind_(work.row.kind),
      bytes_(work.row.words * sizeof(Word)),
      in_(host_arena_.empty() ? work.arena.data() : host_arena_.data()),
      out_(in_ + (work.transfers[0].received.data - work.arena.data())) {}

int Distribution::next_root() {
  return work_.row.has_fixed_root ? root_ : std::exchange(root_, (root_ + 1) % rig_.ranks);
}

bool Distribution::gives_right_result() {
  root_ = broadcast_root;
  const size_t bytes = host_arena_.size() * sizeof(Word);
  const uint64_t round = fill_afresh();
  backend::copy(host_arena_.data(), work_.arena.data(), bytes, rig_.stream.get());
  run();
  backend::copy(work_.arena.data(), host_arena_.data(), bytes, rig_.stream.get());
  return holds_expected(work_, Source::sender, rig_.rank, rig_.ranks, round, rig_.stream);
}

void MinimumLocation::run() {
  const int64_t turn = ++runs_ % 1000, winner = turn % rig_.ranks;
  const auto offer_of = [&](int64_t rank) { return Located{double(turn + (rank != winner)), turn + 1000 * rank}; };
  const Located found = reduce(offer_of(rig_.rank)), least = offer_of(winner);
  if (found.value != least.value || found.location != least.location) was_always_right_ = false;
}

bool MinimumLocation::gives_right_result() {
  run();
  return was_always_right_;
}

ArraySum::ArraySum(const Rig &rig, const Workload &work, Promise promise)
    : Contender(rig, work),
      in_(work.summands->data()),
      count_(work.row.words),
      sum_(reinterpret_cast<double *>(work.arena.data())),
      promise_(promise) {}

double ArraySum::result() {
  double sum = NAN;  // so that what an earlier run left cannot pass
  backend::copy(sum_, &sum, sizeof sum, rig_.stream.get());
  run();
  backend::copy(&sum, sum_, sizeof sum, rig_.stream.get());
  return sum;
}

bool ArraySum::gives_right_result() {
  const Summands &summands = *work_.summands;
  const auto of_ranks = [&](double own) { return promise_ == Promise::rounded_of_own_rank ? own : sum_of_ranks(own); };
  // Well above a plain sum's rounding errors, and well below an ordinary element.
  const double tolerance = 1e-13 * of_ranks(summands.sum_of_magnitudes()), expected = of_ranks(summands.sum());
  const bool is_close = std::abs(result() - expected) <= tolerance;
  if (promise_ != Promise::exact) return is_close;

  const double remainder = sum_of_ranks(summands.cancel(rig_.stream));
  const bool is_exact = result() == remainder;
  summands.restore(rig_.stream);
  return is_close && is_exact;
}

}  // namespace bench
