// The collectives' checks must fail when a result goes wrong, on one rank.
#include <algorithm>
#include <cstdio>
#include <numeric>

#include "collectives/contender.hpp"
#include "example.h"
#include "timing.hpp"

using namespace bench;

enum class Fault { none, nothing_written, wrong_value, wrong_place, claims_to_be_exact };

class FaultyDistribution : public Distribution {
 public:
  FaultyDistribution(const Rig &rig, const Workload &work, Fault fault) : Distribution(rig, work), fault_(fault) {}

  void run() override {
    const int bytes = int(bytes_);
    std::vector<Word> result(out_, out_ + work_.transfers.size() * work_.row.words);
    if (kind_ == Kind::broadcast) MPI_Bcast(result.data(), bytes, MPI_BYTE, next_root(), MPI_COMM_WORLD);
    if (kind_ == Kind::allgather) MPI_Allgather(in_, bytes, MPI_BYTE, result.data(), bytes, MPI_BYTE, MPI_COMM_WORLD);
    if (kind_ == Kind::alltoall) MPI_Alltoall(in_, bytes, MPI_BYTE, result.data(), bytes, MPI_BYTE, MPI_COMM_WORLD);
    if (fault_ == Fault::wrong_value) result.back() ^= 1;
    if (fault_ == Fault::wrong_place) result.push_back(0);
    if (fault_ != Fault::nothing_written) std::copy(result.begin(), result.end(), out_);
  }

 private:
  const Fault fault_;
};

class FaultyLocation : public MinimumLocation {
 public:
  FaultyLocation(const Rig &rig, const Workload &work, Fault fault) : MinimumLocation(rig, work), fault_(fault) {}

 private:
  Located reduce(Located mine) override {
    Located both[2];
    MPI_Allgather(&mine, sizeof mine, MPI_BYTE, both, sizeof mine, MPI_BYTE, MPI_COMM_WORLD);
    Located least = both[both[1].value < both[0].value];
    // Only once, and between the checks before and after the timing.
    if (++calls_ == 3) least.value += fault_ == Fault::wrong_value;
    if (calls_ == 3) least.location += fault_ == Fault::wrong_place;
    return fault_ == Fault::nothing_written ? mine : least;
  }

  const Fault fault_;
  int calls_ = 0;
};

class FaultySum : public ArraySum {
 public:
  FaultySum(const Rig &rig, const Workload &work, Fault fault, Promise promise)
      : ArraySum(rig, work, promise), fault_(fault) {}

  void run() override {
    double sum = std::accumulate(in_ + (fault_ == Fault::wrong_place) * count_ / 2, in_ + count_, 0.0);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (fault_ == Fault::wrong_value) sum *= 1 + 1e-8;
    if (fault_ != Fault::nothing_written) *sum_ = sum;
  }

 private:
  const Fault fault_;
};

static std::unique_ptr<Contender> make_faulty(const Rig &rig, const Workload &work, Fault fault) {
  const Fault own = rig.rank == 1 ? fault : Fault::none;
  if (work.row.kind == Kind::array_sum) {
    const auto promise = fault == Fault::claims_to_be_exact ? ArraySum::Promise::exact : ArraySum::Promise::rounded;
    return std::make_unique<FaultySum>(rig, work, own, promise);
  }
  if (work.row.kind == Kind::minloc) return std::make_unique<FaultyLocation>(rig, work, own);
  return std::make_unique<FaultyDistribution>(rig, work, own);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  Rig rig{};
  MPI_Comm_rank(MPI_COMM_WORLD, &rig.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rig.ranks);

  Catalogue catalogue;
  const auto add = [&](const char *name, Fault fault) {
    catalogue.push_back({name, [&rig, fault](const Workload &work) { return make_faulty(rig, work, fault); }});
  };
  add("no fault", Fault::none);
  add("nothing written", Fault::nothing_written);
  add("a wrong value", Fault::wrong_value);
  add("a wrong place", Fault::wrong_place);
  add("a rounded sum", Fault::claims_to_be_exact);

  bool passed = true;
  for (const char *name : {"broadcast-8B", "allgather-256B", "alltoall-24B", "minloc", "sum-8KiB", "sum-8KiB-wide"}) {
    const Workload &work = rig.prepare(name);
    const RowResult row = time_row(rig, catalogue, work, /* seconds */ 1e-4);
    passed = passed && row.timings.size() == catalogue.size();
    for (const Timing &timing : row.timings) {
      const bool is_right = timing.contender == "no fault" || (timing.contender == "a rounded sum" && !work.summands);
      if (timing.correct == is_right) continue;
      std::printf("%s: %s was %s\n", name, timing.contender.c_str(), is_right ? "refused" : "accepted");
      passed = false;
    }
  }
  return finish(passed);
}
