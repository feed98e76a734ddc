// Poisson's equation on an unstructured mesh, by conjugate gradients, checked against the known solution.
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <optional>
#include <string>

#include "cg.hpp"
#include "iteration.hpp"
#include "scramble.h"

namespace poisson {

constexpr uint64_t seed = 1;

enum class Mode { plain, graph, graph_while };

// Depends on every bit of every iterate and on its node, but not on the partition: integer sums are exact.
class Checksum {
 public:
  Checksum(const System &system, const backend::Stream &stream)
      : stream_(stream), hashes_({system.nodes.begin(), system.nodes.begin() + system.rows}, stream) {}

  void add(const double *x) {
    uint64_t *hashes = hashes_.data();
    backend::for_each(hashes_.size(), stream_, [=] HOST_DEVICE(int64_t i) {
      uint64_t bits;
      memcpy(&bits, &x[i], sizeof bits);
      hashes[i] = scramble(scramble(hashes[i]) ^ bits);
    });
  }

  uint64_t total(gpuwire::Communicator &comm) const {
    const std::vector<uint64_t> hashes = hashes_.download(stream_);
    return comm.allreduce_host(std::accumulate(hashes.begin(), hashes.end(), uint64_t{0}), gpuwire::Op::sum);
  }

 private:
  const backend::Stream &stream_;
  backend::Array<uint64_t> hashes_;
};

struct NodalError {
  double size;
  int64_t node;
};

NodalError largest_error(gpuwire::Communicator &comm, const Mesh &mesh, const System &system,
                         const std::vector<double> &x) {
  NodalError largest{-1, -1};  // loses, on a rank with no rows
  for (int64_t row = 0; row < system.rows; ++row) {
    const double size = std::abs(x[row] - solution(mesh.nodes[system.nodes[row]]));
    if (size > largest.size || std::isnan(size)) largest = {size, system.nodes[row]};
  }
  check(gpuwire_allreduce_location_host(comm.get(), &largest.size, &largest.node, GPUWIRE_MAX));
  return largest;
}

struct Result {
  bool accurate;
  uint64_t checksum;
};

// Gives nothing, on every rank, if the routes do not allow the mode.
std::optional<Result> solve(MPI_Comm ranks, int cells, Mode mode) {
  gpuwire::Communicator comm(ranks);
  const bool speaks = comm.rank() == 0;
  const Mesh mesh(cells, seed, comm.size());
  const System system(mesh, comm.rank());
  if (mode == Mode::graph_while && !is_all_direct(comm, system)) return {};
  if (speaks) {
    std::printf("poisson: %zu triangles on %d ranks over %s\n", mesh.triangles.size(), comm.size(),
                gpuwire::name(comm.transport()));
  }

  const backend::Stream stream;
  Checksum checksum(system, stream);
  ConjugateGradients cg(comm, system, stream);
  const int most_iterations = 50 * cells;  // about a tenth of that is needed
  const QueueWork iteration = [&] {
    cg.iterate();
    checksum.add(cg.x().data());
  };
  const double residual = mode == Mode::plain   ? iterate_from_host(comm, cg, most_iterations, iteration)
                          : mode == Mode::graph ? iterate_by_replays(comm, cg, most_iterations, iteration, stream)
                                                : iterate_on_gpu(comm, cg, most_iterations, iteration, stream);

  comm.wait_stream(stream.get());
  const NodalError error = largest_error(comm, mesh, system, cg.x().download(stream));
  const double spacing = 1.0 / cells;
  const double allowed = 4 * spacing * spacing;  // these meshes give 1 to 3 spacing^2
  const Result result{residual <= tolerance && error.size < allowed, checksum.total(comm)};
  if (speaks) {
    std::printf("largest error %.3e, at node %" PRId64 "\n", error.size, error.node);
    std::printf("checksum %016" PRIx64 "\n", result.checksum);
  }
  return result;
}

struct Options {
  int cells = 64;
  bool compare = false;
  Mode mode = Mode::plain;
};

Options parse_options(int argc, char **argv) {
  const char *usage =
      "usage: poisson [--cells N] [--compare] [--graph | --graph-while]\n"
      "  --cells N      cells along each axis, from 2 to 1024; 64 by default\n"
      "  --compare      solve again on one rank with no graph, and require the same bits\n"
      "  --graph        replay the iterations from a CUDA graph\n"
      "  --graph-while  iterate to convergence in one launch of a CUDA graph";
  Options options;
  for (int i = 1; i < argc; ++i) {
    const std::string flag = argv[i];
    if (flag == "--compare") {
      options.compare = true;
    } else if (flag == "--graph" || flag == "--graph-while") {
      if (!backend::has_graphs) decline(EXIT_USAGE, (flag + " needs a GPU: run poisson_cuda").c_str());
      options.mode = flag == "--graph" ? Mode::graph : Mode::graph_while;
    } else if (flag != "--cells" || i + 1 == argc || !parse_int(argv[++i], 2, 1024, &options.cells)) {
      decline(flag == "--help" ? EXIT_SUCCESS : EXIT_USAGE, usage);
    }
  }
  return options;
}

}  // namespace poisson

int main(int argc, char **argv) try {
  MPI_Init(&argc, &argv);
  const poisson::Options options = poisson::parse_options(argc, argv);
  backend::select_device();
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  if (options.mode == poisson::Mode::graph_while) {
    int is_able = backend::has_while_graphs();
    MPI_Allreduce(MPI_IN_PLACE, &is_able, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (!is_able) decline(EXIT_SKIPPED, "not run: --graph-while needs CUDA 12.4 or later, in the build and the driver");
  }
  const std::optional<poisson::Result> result = poisson::solve(MPI_COMM_WORLD, options.cells, options.mode);
  if (!result) decline(EXIT_SKIPPED, "not run: --graph-while needs the direct route between all ranks; try --graph");
  bool same = true;
  if (options.compare && rank == 0) {
    same = poisson::solve(MPI_COMM_SELF, options.cells, poisson::Mode::plain)->checksum == result->checksum;
    std::printf("one rank gives %s\n", same ? "the same bits" : "different bits");
  }
  return finish(result->accurate && same);
} catch (const gpuwire::Error &error) {
  fail(gpuwire::name(error.status()), error.what());
}
