// Times gpuwire beside hand-written exchanges, in one run. See README.md.
#include <algorithm>

#include "costs.hpp"
#include "example.h"
#include "with_mpi.hpp"

namespace bench {
namespace {

Catalogue wanted_contenders(const Rig &rig, Facts &facts) {
  Catalogue catalogue;
  add_gpuwire(catalogue, rig);
  add_peers(catalogue, rig, facts);
  add_mpi_host_sum(catalogue, rig);
  add_bare_copy(catalogue, rig);
  const auto unwanted = [&](const Entry &entry) { return !rig.options.wants(entry.name); };
  catalogue.erase(std::remove_if(catalogue.begin(), catalogue.end(), unwanted), catalogue.end());
  return catalogue;
}

bool run(const Options &options) {
  Rig rig{options};
  MPI_Comm_rank(MPI_COMM_WORLD, &rig.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rig.ranks);
  Facts facts;
  const Catalogue catalogue = wanted_contenders(rig, facts);
  rig.comm = create_communicator(rig);

  Report report(rig, facts);
  for (const std::string &row : options.rows) {
    report.add_row(time_row(rig, catalogue, rig.prepare(row), options.seconds));
  }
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
