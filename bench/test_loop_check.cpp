// A loop's check must fail when one exchange or sum of one turn goes wrong, on one rank.
#include <cstdio>

#include "example.h"
#include "loops/timing.hpp"

using namespace bench;

enum class Fault { none, lost_message, short_message, flipped_bit, stray_write, wrong_sum };

constexpr int steps = 12;

class FaultyLoop : public LoopContender {
 public:
  FaultyLoop(const Rig &rig, const Loop &loop, Fault fault)
      : LoopContender(rig, loop), fault_(fault), exchanges_a_step_(loop.kind == LoopKind::migrate ? 2 : 1) {}

 private:
  // Early in the second timed turn, so that later steps and turns have the chance to cover it up.
  bool strikes(Fault fault) const {
    return fault == fault_ && exchanges_ == exchanges_a_step_ * (2 * steps + 3) && rig_.rank == 1;
  }

  void exchange(const std::vector<Transfer> &transfers) override {
    ++exchanges_;
    for (const auto &[sent, received, to_rank, from_rank] : transfers) {
      std::vector<Word> words(received.words());
      MPI_Sendrecv(sent.data, int(sent.words()), MPI_UINT64_T, to_rank, 0, words.data(), int(words.size()),
                   MPI_UINT64_T, from_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      if (strikes(Fault::lost_message)) continue;
      if (strikes(Fault::short_message)) words.pop_back();
      if (strikes(Fault::flipped_bit)) words[words.size() / 2] ^= 1 << 16;
      if (strikes(Fault::stray_write)) {
        // Packed halos are no part of the result, so there the write goes to the mesh, where a scatter's would.
        if (state().packed_halos().empty()) words.push_back(0);
        if (!state().packed_halos().empty()) std::fill_n(state().mesh(), 2, 0);
      }
      std::copy(words.begin(), words.end(), received.data);
    }
  }

  void sum(Reduction reduction) override {
    MPI_Allreduce(reduction.mine, reduction.total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (strikes(Fault::wrong_sum)) *reduction.total += 1;
  }

  const Fault fault_;
  const int exchanges_a_step_;
  int exchanges_ = 0;
};

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  Rig rig{};
  MPI_Comm_rank(MPI_COMM_WORLD, &rig.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rig.ranks);

  LoopCatalogue catalogue;
  const auto add = [&](const char *name, Fault fault) {
    const auto make = [&rig, fault](const Loop &loop) { return std::make_unique<FaultyLoop>(rig, loop, fault); };
    catalogue.push_back({name, make});
  };
  add("no fault", Fault::none);
  add("a lost message", Fault::lost_message);
  add("a short message", Fault::short_message);
  add("a flipped bit", Fault::flipped_bit);
  add("a stray write", Fault::stray_write);
  add("a wrong sum", Fault::wrong_sum);

  bool passed = true;
  for (const std::string name : {"halo", "cg", "vary", "indexed", "migrate"}) {
    const RowResult row = time_loop(rig, catalogue, *parse_loop(name, steps), /* seconds */ 0);
    passed = passed && row.timings.size() == catalogue.size();
    for (const Timing &timing : row.timings) {
      const bool is_right = timing.contender == "no fault" || (timing.contender == "a wrong sum" && name != "cg");
      if (timing.correct == is_right) continue;
      std::printf("%s: %s was %s\n", name.c_str(), timing.contender.c_str(), is_right ? "refused" : "accepted");
      passed = false;
    }
  }
  return finish(passed);
}
