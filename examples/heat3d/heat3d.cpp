// 3-D diffusion of three fields on a periodic grid of ranks, checked against the analytic solution.
// HaloExchange and the loop in solve are the parts to copy.
#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <optional>
#include <string>
#include <utility>

#include "backend.hpp"
#include "exact.hpp"
#include "example.h"
#include "graph.hpp"
#include "png.hpp"
#include "scramble.h"
#include "stencil.hpp"

namespace heat {

constexpr double end_time = 1.0 / 256;

// Every face, edge and corner of every field, straight from the array, as one committed group.
// A committed group keeps its addresses, so each of the two time levels has its own.
class HaloExchange {
 public:
  HaloExchange(gpuwire_comm *comm, const Block &block, double *u) {
    constexpr int64_t cell = sizeof *u;
    const int64_t strides[3] = {cell, cell * block.row(), cell * block.plane()};
    check(gpuwire_group_create(comm, &group_));
    check(gpuwire_group_set_name(group_, "halos"));
    int32_t tag = 0;  // tells the messages apart where one rank is the neighbour on several sides
    for (const Halo &halo : block.halos()) {
      const int64_t extents[3] = {halo.sent.size[0], halo.sent.size[1], halo.sent.size[2]};
      for (int field = 0; field < field_count; ++field, ++tag) {
        double *sent = u + block.index(field, halo.sent), *received = u + block.index(field, halo.received);
        check(gpuwire_group_send_strided(group_, sent, cell, 3, extents, strides, halo.to_rank, tag));
        check(gpuwire_group_recv_strided(group_, received, cell, 3, extents, strides, halo.from_rank, tag));
      }
    }
    check(gpuwire_group_commit(group_));
  }
  ~HaloExchange() { check(gpuwire_group_destroy(&group_)); }
  HaloExchange(const HaloExchange &) = delete;
  HaloExchange &operator=(const HaloExchange &) = delete;

  gpuwire_group *group() const { return group_; }

 private:
  gpuwire_group *group_ = nullptr;
};

struct TimeLevel {
  backend::Array<double> u;
  HaloExchange halos;

  TimeLevel(gpuwire_comm *comm, const Block &block, const std::vector<double> &values, const backend::Stream &stream)
      : u(values, stream), halos(comm, block, u.data()) {}
};

// Calls visit(field, cell of the whole grid, index in the block) for each value that this rank owns.
template <class Visit>
void for_owned(const Block &block, Visit visit) {
  for (int field = 0; field < field_count; ++field) {
    for (int z = 0; z < block.size[2]; ++z) {
      for (int y = 0; y < block.size[1]; ++y) {
        for (int x = 0; x < block.size[0]; ++x) {
          const Triple cell{block.origin[0] + x, block.origin[1] + y, block.origin[2] + z};
          visit(field, cell, block.index(field, x, y, z));
        }
      }
    }
  }
}

std::vector<double> initial_values(const Block &block, int cells) {
  const Exact exact(cells, 0);
  std::vector<double> u(block.length(), NAN);  // a halo that never arrives spoils the result
  for_owned(block, [&](int field, const Triple &cell, int64_t index) { u[index] = exact.at(field, cell); });
  return u;
}

// The L2 norm of the error over the whole grid, relative to that of the solution.
double relative_error(gpuwire_comm *comm, const Block &block, int cells, const std::vector<double> &u, double time) {
  const Exact exact(cells, time);
  double squares[2] = {0, 0};
  for_owned(block, [&](int field, const Triple &cell, int64_t index) {
    const double expected = exact.at(field, cell);
    squares[0] += (u[index] - expected) * (u[index] - expected);
    squares[1] += expected * expected;
  });
  check(gpuwire_allreduce_host(comm, squares, squares, 2, GPUWIRE_FLOAT64, GPUWIRE_SUM));
  return std::sqrt(squares[0] / squares[1]);
}

// Depends on every bit of every value and on its place, but not on how the grid is split: integer sums are exact.
uint64_t checksum(gpuwire_comm *comm, const Block &block, int cells, const std::vector<double> &u) {
  uint64_t sum = 0;
  for_owned(block, [&](int field, const Triple &cell, int64_t index) {
    uint64_t bits;
    std::memcpy(&bits, &u[index], sizeof bits);
    sum += scramble(bits ^ scramble(((uint64_t(field) * cells + cell[2]) * cells + cell[1]) * cells + cell[0]));
  });
  check(gpuwire_allreduce_host(comm, &sum, &sum, 1, GPUWIRE_UINT64, GPUWIRE_SUM));
  return sum;
}

// The middle slice, with the three fields as red, green and blue.
void draw(gpuwire_comm *comm, const Block &block, int cells, const std::vector<double> &u, const std::string &path) {
  std::vector<double> slice(size_t(cells) * cells * field_count);
  for_owned(block, [&](int field, const Triple &cell, int64_t index) {
    if (cell[2] == cells / 2) slice[(cell[1] * cells + cell[0]) * field_count + field] = u[index];
  });
  check(gpuwire_allreduce_host(comm, slice.data(), slice.data(), slice.size(), GPUWIRE_FLOAT64, GPUWIRE_SUM));
  if (gpuwire_rank(comm) != 0) return;

  const double hottest = *std::max_element(slice.begin(), slice.end());
  const int zoom = std::max(1, 384 / cells);
  std::vector<std::string> rows(cells * zoom);
  for (int y = 0; y < cells * zoom; ++y) {
    for (int x = 0; x < cells * zoom; ++x) {
      for (int field = 0; field < field_count; ++field) {
        const double value = slice[(y / zoom * cells + x / zoom) * field_count + field];
        rows[y] += char(std::lround(255 * std::sqrt(std::max(0.0, value / hottest))));
      }
    }
  }
  if (!png::write(path, rows)) fail(path.c_str(), std::strerror(errno));
  std::printf("wrote %s\n", path.c_str());
}

struct Result {
  double error;
  uint64_t checksum;
};

Result solve(gpuwire_comm *comm, int cells, bool in_graph, const std::string &picture = "") {
  const bool speaks = gpuwire_rank(comm) == 0;
  const Block block({cells, cells, cells}, gpuwire_rank(comm), gpuwire_size(comm));
  const int steps = int(std::ceil(end_time * 8 * cells * cells));  // at most spacing^2 / 8 each, which is stable
  const Stencil stencil(block, end_time / steps, 1.0 / cells);
  if (speaks) {
    std::printf("heat3d: %d fields of %d^3 cells on %d x %d x %d ranks over %s\n", field_count, cells, block.ranks[0],
                block.ranks[1], block.ranks[2], gpuwire_transport_name(gpuwire_transport(comm)));
  }

  const backend::Stream stream;
  std::vector<double> values = initial_values(block, cells);
  TimeLevel even(comm, block, values, stream), odd(comm, block, values, stream);
  TimeLevel *now = &even, *next = &odd;
  Result result{};

  // On a GPU these calls only queue work: the host runs ahead, and the halos travel during the interior.
  const auto queue_step = [&](const TimeLevel &from, const TimeLevel &to) {
    check(gpuwire_start(from.halos.group(), stream.get()));
    stencil.interior(from.u.data(), to.u.data(), stream);
    check(gpuwire_join(from.halos.group(), stream.get()));
    if (!stream.get()) check(gpuwire_wait(from.halos.group()));  // on the CPU there is no stream for join to hold
    stencil.shell(from.u.data(), to.u.data(), stream);
  };

  // The same calls go into a graph. It keeps its addresses, so it holds two steps, which end where they began.
  std::optional<backend::Graph> two_steps;
  if (in_graph) {
    two_steps.emplace(stream, [&] {
      queue_step(even, odd);
      queue_step(odd, even);
    });
  }

  const auto ends_a_quarter = [&](int step) { return step * 4 / steps != (step - 1) * 4 / steps; };
  for (int step = 1; step <= steps; ++step) {
    check(gpuwire_set_step(comm, step));
    // Replays and plain steps may alternate, as long as every rank makes the same choice.
    if (two_steps && now == &even && !ends_a_quarter(step)) {
      two_steps->launch();
      ++step;
    } else {
      queue_step(*now, *next);
      std::swap(now, next);
    }

    if (!ends_a_quarter(step)) continue;
    check(gpuwire_wait_stream(comm, stream.get()));  // bounded, and vouches for every exchange so far, replayed or not
    values = now->u.download(stream);
    result.error = relative_error(comm, block, cells, values, end_time * step / steps);
    if (speaks) std::printf("  step %4d of %d: error %.3e\n", step, steps, result.error);
    std::fflush(stdout);
  }

  result.checksum = checksum(comm, block, cells, values);
  if (speaks) std::printf("checksum %016" PRIx64 "\n", result.checksum);
  if (!picture.empty()) draw(comm, block, cells, values, picture);
  return result;
}

struct Options {
  int cells = 64;
  std::string picture;
  bool converge = false;
  bool compare = false;
  bool graph = false;
};

Options parse_options(int argc, char **argv) {
  constexpr int most_cells = 1024;
  const char *usage =
      "usage: heat3d [--cells N] [--picture FILE.png] [--converge] [--compare] [--graph]\n"
      "  --cells N    cells along each axis, from 8 to 1024 (512 with --converge); 64 by default\n"
      "  --picture    draw the middle slice\n"
      "  --converge   solve again with twice the cells, and require second order\n"
      "  --compare    solve again on one rank with no graph, and require the same bits\n"
      "  --graph      replay the steps from a CUDA graph";
  Options options;
  for (int i = 1; i < argc; ++i) {
    const std::string flag = argv[i];
    if (flag == "--converge") {
      options.converge = true;
    } else if (flag == "--compare") {
      options.compare = true;
    } else if (flag == "--graph") {
      options.graph = true;
    } else if (flag == "--picture" && i + 1 < argc) {
      options.picture = argv[++i];
    } else if (flag != "--cells" || i + 1 == argc || !parse_int(argv[++i], 8, most_cells, &options.cells)) {
      decline(flag == "--help" ? EXIT_SUCCESS : EXIT_USAGE, usage);
    }
  }
  if (options.converge && 2 * options.cells > most_cells) decline(EXIT_USAGE, usage);
  if (options.graph && !backend::has_graphs) decline(EXIT_USAGE, "--graph needs a GPU: run heat3d_cuda");

  int ranks;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (Block::rank_grid(ranks)[0] > options.cells) decline(EXIT_USAGE, "too many ranks for so few --cells");
  return options;
}

}  // namespace heat

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  const heat::Options options = heat::parse_options(argc, argv);
  backend::select_device();
  gpuwire_comm *comm;
  check(gpuwire_create_mpi(MPI_COMM_WORLD, nullptr, &comm));
  const bool speaks = gpuwire_rank(comm) == 0;

  const heat::Result result = heat::solve(comm, options.cells, options.graph, options.picture);
  const double spacing = 1.0 / options.cells;
  bool passed = result.error < 4 * spacing * spacing;  // the scheme gives 2.5 to 3.3 spacing^2

  if (options.converge) {
    const double order = std::log2(result.error / heat::solve(comm, 2 * options.cells, options.graph).error);
    if (speaks) std::printf("order of convergence %.2f\n", order);
    passed = passed && std::abs(order - 2) < 0.1;
  }
  check(gpuwire_destroy(&comm));

  if (options.compare && speaks) {
    check(gpuwire_create_mpi(MPI_COMM_SELF, nullptr, &comm));
    const bool same = heat::solve(comm, options.cells, /* in graph */ false).checksum == result.checksum;
    std::printf("one rank gives %s\n", same ? "the same bits" : "different bits");
    passed = passed && same;
    check(gpuwire_destroy(&comm));
  }
  return finish(passed);
}
