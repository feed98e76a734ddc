// MPI's own collectives. Its default error handler ends the job, so its results are not examined here.
#include <numeric>

#include "collectives/contender.hpp"
#include "example.h"

namespace bench {
namespace {

class MpiDistribution : public Distribution {
 public:
  using Distribution::Distribution;

  void run() override {
    const int words = int(work_.row.words);
    const MPI_Datatype word = MPI_UINT64_T;
    if (kind_ == Kind::broadcast) MPI_Bcast(out_, words, word, next_root(), MPI_COMM_WORLD);
    if (kind_ == Kind::allgather) MPI_Allgather(in_, words, word, out_, words, word, MPI_COMM_WORLD);
    if (kind_ == Kind::alltoall) MPI_Alltoall(in_, words, word, out_, words, word, MPI_COMM_WORLD);
  }
};

class MpiMinimumLocation : public MinimumLocation {
 public:
  using MinimumLocation::MinimumLocation;

 private:
  Located reduce(Located mine) override {
    struct {
      double value;
      int location;
    } offered{mine.value, int(mine.location)}, least;
    MPI_Allreduce(&offered, &least, 1, MPI_DOUBLE_INT, MPI_MINLOC, MPI_COMM_WORLD);
    return {least.value, least.location};
  }
};

class MpiPlainSum : public ArraySum {
 public:
  MpiPlainSum(const Rig &rig, const Workload &work) : ArraySum(rig, work, Promise::rounded) {}

  void run() override {
    // With one partial sum, each addition would wait for the one before, and the loop could not be vectorised.
    constexpr size_t width = 16;
    double partial[width] = {};
    const size_t whole = count_ / width * width;
    for (size_t i = 0; i < whole; i += width) {
      for (size_t j = 0; j < width; ++j) partial[j] += in_[i + j];
    }
    const double mine = std::accumulate(in_ + whole, in_ + count_, std::accumulate(partial, partial + width, 0.0));
    MPI_Allreduce(&mine, sum_, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
};

}  // namespace

void add_mpi_collectives(Catalogue &catalogue, const Rig &rig, const std::string &name, bool on_device) {
  if (!rig.options.wants(name)) return;
  catalogue.push_back({name, [&rig, on_device](const Workload &work) -> std::unique_ptr<Contender> {
                         if (on_device != (on_gpu && !work.row.in_host_memory)) return nullptr;
                         if (work.row.is_distribution()) return std::make_unique<MpiDistribution>(rig, work);
                         if (work.row.kind == Kind::minloc) return std::make_unique<MpiMinimumLocation>(rig, work);
                         return on_device ? nullptr : std::make_unique<MpiPlainSum>(rig, work);
                       }});
}

}  // namespace bench
