// Times gpuwire beside hand-written exchanges, in one run. See README.md.
#include <algorithm>

#include "collectives/contender.hpp"
#include "costs.hpp"
#include "example.h"
#include "loops/timing.hpp"
#include "progress.hpp"
#include "with_mpi.hpp"

namespace bench {
namespace {

Catalogue wanted_contenders(const Rig &rig, Facts &facts) {
  Catalogue catalogue;
  if (rig.options.rows.empty()) return catalogue;
  add_gpuwire(catalogue, rig);
  add_peers(catalogue, rig, facts);
  add_mpi_host_sum(catalogue, rig);
  add_bare_copy(catalogue, rig);
  const auto unwanted = [&](const Entry &entry) { return !rig.options.wants(entry.name); };
  catalogue.erase(std::remove_if(catalogue.begin(), catalogue.end(), unwanted), catalogue.end());
  return catalogue;
}

Catalogue wanted_collective_contenders(const Rig &rig, Facts &facts) {
  Catalogue catalogue;
  if (rig.options.collectives.empty()) return catalogue;
  add_gpuwire_collectives(catalogue, rig);
  add_device_collectives(catalogue, rig, facts);
  add_mpi_collectives(catalogue, rig, "mpi", /* on device */ false);
  return catalogue;
}

LoopCatalogue wanted_loop_contenders(const Rig &rig, Facts &facts) {
  LoopCatalogue catalogue;
  if (rig.options.loops.empty()) return catalogue;
  add_gpuwire_loops(catalogue, rig);
  add_loop_peers(catalogue, rig, facts);
  return catalogue;
}

bool run(const Options &options) {
  Rig rig{options};
  MPI_Comm_rank(MPI_COMM_WORLD, &rig.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rig.ranks);
  Facts facts;
  describe_platform(facts);
  const Catalogue catalogue = wanted_contenders(rig, facts);
  Catalogue collective_catalogue = wanted_collective_contenders(rig, facts);
  LoopCatalogue loop_catalogue = wanted_loop_contenders(rig, facts);
  announce(rig);
  rig.comm = create_communicator(rig);

  Report report(rig, facts);
  for (const std::string &row : options.rows) {
    report.add_row(time_row(rig, catalogue, rig.prepare(row), options.seconds));
  }
  for (const std::string &row : options.collectives) {
    report.add_row(time_row(rig, collective_catalogue, rig.prepare(row), options.seconds));
  }
  for (const std::string &loop : options.loops) {
    report.add_row(time_loop(rig, loop_catalogue, *parse_loop(loop, options.steps), options.seconds));
  }
  // A peer may hang or crash as it shuts down too.
  for (; !collective_catalogue.empty(); collective_catalogue.pop_back()) {
    announce(rig, collective_catalogue.back().name);
  }
  for (; !loop_catalogue.empty(); loop_catalogue.pop_back()) announce(rig, loop_catalogue.back().name);
  announce(rig);
  if (options.costs) measure_costs(rig, report);
  check(gpuwire_destroy(&rig.comm));
  return report.all_correct();
}

}  // namespace
}  // namespace bench

int main(int argc, char **argv) {
  bench::prepare_for_mpi();
  MPI_Init(&argc, &argv);
  const bench::Options options = bench::parse_options(argc, argv);
  backend::select_device();
  return finish(bench::run(options));
}
