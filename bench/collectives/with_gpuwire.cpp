// gpuwire's collectives, with every check on.
#include "collectives/contender.hpp"
#include "example.h"

namespace bench {
namespace {

class GpuwireDistribution : public Distribution {
 public:
  using Distribution::Distribution;

  void run() override {
    void *stream = rig_.stream.get();
    if (kind_ == Kind::broadcast) check(gpuwire_broadcast(rig_.comm, out_, bytes_, next_root(), stream));
    if (kind_ == Kind::allgather) check(gpuwire_allgather(rig_.comm, in_, out_, bytes_, stream));
    if (kind_ == Kind::alltoall) check(gpuwire_alltoall(rig_.comm, in_, out_, bytes_, stream));
    check(gpuwire_wait_stream(rig_.comm, stream));
  }
};

class GpuwireHostDistribution : public Distribution {
 public:
  using Distribution::Distribution;

  void run() override {
    if (kind_ == Kind::broadcast) check(gpuwire_broadcast_host(rig_.comm, out_, bytes_, next_root()));
    if (kind_ == Kind::allgather) check(gpuwire_allgather_host(rig_.comm, in_, out_, bytes_));
    if (kind_ == Kind::alltoall) check(gpuwire_alltoall_host(rig_.comm, in_, out_, bytes_));
  }
};

class GpuwireMinimumLocation : public MinimumLocation {
 public:
  using MinimumLocation::MinimumLocation;

 private:
  Located reduce(Located mine) override {
    check(gpuwire_allreduce_location_host(rig_.comm, &mine.value, &mine.location, GPUWIRE_MIN));
    return mine;
  }
};

class GpuwireExactSum : public ArraySum {
 public:
  GpuwireExactSum(const Rig &rig, const Workload &work) : ArraySum(rig, work, Promise::exact) {}

  void run() override {
    check(gpuwire_sum_exact(rig_.comm, in_, count_, GPUWIRE_FLOAT64, sum_, rig_.stream.get()));
    check(gpuwire_wait_stream(rig_.comm, rig_.stream.get()));
  }
};

}  // namespace

void add_gpuwire_collectives(Catalogue &catalogue, const Rig &rig) {
  if (!rig.options.wants("gpuwire")) return;
  catalogue.push_back({"gpuwire", [&rig](const Workload &work) -> std::unique_ptr<Contender> {
                         if (work.row.kind == Kind::array_sum) return std::make_unique<GpuwireExactSum>(rig, work);
                         if (work.row.kind == Kind::minloc) return std::make_unique<GpuwireMinimumLocation>(rig, work);
                         if (work.row.in_host_memory) return std::make_unique<GpuwireHostDistribution>(rig, work);
                         return std::make_unique<GpuwireDistribution>(rig, work);
                       }});
}

}  // namespace bench
