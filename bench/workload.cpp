#include "workload.hpp"

#include <cstdio>
#include <map>

namespace bench {
namespace {

constexpr int64_t most_messages = 1000000, most_bytes = int64_t{8} << 30;
constexpr int most_cells = 512;

// Messages are aligned as separate allocations would be, and never touch, so that nobody can merge them.
int64_t slot_words(const Row &row) { return (row.words / 32 + 1) * 32; }

heat::Block block_of(const Row &row, int rank, int ranks) {
  const heat::Triple grid = heat::Block::rank_grid(ranks);
  return {{row.cells * grid[0], row.cells * grid[1], row.cells * grid[2]}, rank, ranks};
}

int64_t arena_words(const Row &row, const heat::Block &block) {
  if (row.cells == 0) return 2 * row.count * slot_words(row);
  return row.kind == Kind::faces ? block.field_length() : block.length();
}

}  // namespace

std::optional<Row> parse_row(const std::string &name) {
  if (name == "allreduce") return Row{name, Kind::reduction};
  if (name == "allreduce-host") return Row{name, Kind::host_reduction};

  int cells = 0, count = 0, size = 0, used = 0;
  if (std::sscanf(name.c_str(), "%*[a-z]%9d", &cells) == 1 && cells >= 2 && cells <= most_cells) {
    const std::string number = std::to_string(cells);
    if (name == "faces" + number) return Row{name, Kind::faces, 0, 0, cells};
    if (name == "heat" + number) return Row{name, Kind::heat_overlapped, 0, 0, cells};
    if (name == "heat" + number + "-serial") return Row{name, Kind::heat_serial, 0, 0, cells};
  }

  const std::map<std::string, int> shifts = {{"B", 0}, {"KiB", 10}, {"MiB", 20}, {"GiB", 30}};
  if (std::sscanf(name.c_str(), "%9dx%9d%n", &count, &size, &used) != 2 || count < 1 || size < 1) return {};
  const auto unit = shifts.find(name.substr(used));
  if (unit == shifts.end()) return {};
  const int64_t bytes = int64_t{size} << unit->second;
  if (count > most_messages || bytes > most_bytes / count || bytes % sizeof(Word) != 0) return {};
  return Row{name, Kind::messages, count, bytes / int64_t{sizeof(Word)}};
}

Workload::Workload(const Row &shape, int rank, int ranks)
    : row(shape),
      block(block_of(row, rank, ranks)),
      stencil(block, /* time step */ 0.125, /* spacing */ 1),
      arena(arena_words(row, block)),
      next_level(is_heat() ? block.length() : 0) {
  const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  for (int64_t i = 0; i < row.count; ++i) {
    Word *sent = arena.data() + i * slot_words(row), *received = sent + row.count * slot_words(row);
    transfers.push_back({Region::line(sent, row.words), Region::line(received, row.words), next, previous});
  }
  if (!is_strided()) return;

  const auto region = [&](int field, const heat::Box &box) {
    return Region{arena.data() + block.index(field, box), unsigned(box.size[0]), unsigned(box.size[1]),
                  unsigned(box.size[2]), block.row(), block.plane()};
  };
  for (const heat::Halo &halo : block.halos()) {
    if (is_heat()) {
      for (int field = 0; field < heat::field_count; ++field) {
        transfers.push_back({region(field, halo.sent), region(field, halo.received), halo.to_rank, halo.from_rank});
      }
    } else if (halo.sent.cells() == row.cells * row.cells) {
      transfers.push_back({region(0, halo.sent), region(0, halo.received), next, previous});
    }
  }
}

size_t Workload::bytes() const {
  size_t total = 0;
  for (const Transfer &transfer : transfers) total += transfer.sent.bytes();
  return total;
}

}  // namespace bench
