#include "workload.hpp"

#include <algorithm>
#include <cstdio>
#include <map>

namespace bench {
namespace {

constexpr int64_t most_messages = 1000000, most_bytes = int64_t{8} << 30;
constexpr int most_cells = 512;

// Messages are aligned as separate allocations would be, and never touch, so that nobody can merge them.
int64_t padded(int64_t words) { return (words / 32 + 1) * 32; }
int64_t slot_words(const Row &row) { return padded(row.words); }

heat::Block block_of(const Row &row, int rank, int ranks) {
  const heat::Triple grid = heat::Block::rank_grid(ranks);
  return {{row.cells * grid[0], row.cells * grid[1], row.cells * grid[2]}, rank, ranks};
}

// Where a distribution's output begins. As after each message, there is a gap in which a stray write shows.
int64_t output_at(const Row &row, int ranks) {
  if (row.kind == Kind::broadcast) return 0;
  return padded(row.kind == Kind::alltoall ? ranks * row.words : row.words);
}

int64_t arena_words(const Row &row, const heat::Block &block, int ranks) {
  if (row.kind == Kind::broadcast) return slot_words(row);
  if (row.is_distribution()) return output_at(row, ranks) + padded(ranks * row.words);
  if (row.is_collective()) return 1;
  if (row.cells == 0) return 2 * row.count * slot_words(row);
  return row.kind == Kind::faces ? block.field_length() : block.length();
}

// Of a size such as 4KiB; or 0, if it is none or is over the limit.
int64_t parse_words(const std::string &text) {
  const std::map<std::string, int> shifts = {{"B", 0}, {"KiB", 10}, {"MiB", 20}, {"GiB", 30}};
  int size = 0, used = 0;
  if (std::sscanf(text.c_str(), "%9d%n", &size, &used) != 1 || size < 1) return 0;
  const auto unit = shifts.find(text.substr(used));
  if (unit == shifts.end()) return 0;
  const int64_t bytes = int64_t{size} << unit->second;
  return bytes <= most_bytes && bytes % sizeof(Word) == 0 ? bytes / sizeof(Word) : 0;
}

// Such as allgather-4KiB, allgather-4KiB-host or sum-1GiB-wide.
std::optional<Row> parse_collective(const std::string &name) {
  const std::map<std::string, Kind> kinds = {{"broadcast", Kind::broadcast}, {"allgather", Kind::allgather},
                                             {"alltoall", Kind::alltoall}, {"sum", Kind::array_sum},
                                             {"fixedroot", Kind::broadcast}};
  const size_t dash = name.find('-'), end = std::min(name.find('-', dash + 1), name.size());
  const auto kind = kinds.find(name.substr(0, dash));
  if (dash == std::string::npos || kind == kinds.end()) return {};
  Row row{name, kind->second, 0, parse_words(name.substr(dash + 1, end - dash - 1))};
  row.has_fixed_root = kind->first == "fixedroot";
  const bool is_sum = row.kind == Kind::array_sum;
  if (row.words <= (is_sum ? Summands::tail : 0)) return {};
  if (end == name.size()) return row;
  if (name.substr(end) != (is_sum ? "-wide" : "-host")) return {};
  row.in_host_memory = !is_sum;
  row.spread = is_sum ? Spread::wide : Spread::ordinary;
  return row;
}

}  // namespace

std::optional<Row> parse_row(const std::string &name) {
  if (name == "allreduce") return Row{name, Kind::reduction};
  if (name == "allreduce-host") return Row{name, Kind::host_reduction};
  if (name == "minloc") return Row{name, Kind::minloc, 0, 2, 0, /* in host memory */ true};
  if (const std::optional<Row> collective = parse_collective(name)) return collective;

  int cells = 0, count = 0, used = 0;
  if (std::sscanf(name.c_str(), "%*[a-z]%9d", &cells) == 1 && cells >= 2 && cells <= most_cells) {
    const std::string number = std::to_string(cells);
    if (name == "faces" + number) return Row{name, Kind::faces, 0, 0, cells};
    if (name == "heat" + number) return Row{name, Kind::heat_overlapped, 0, 0, cells};
    if (name == "heat" + number + "-serial") return Row{name, Kind::heat_serial, 0, 0, cells};
  }

  if (std::sscanf(name.c_str(), "%9dx%n", &count, &used) != 1 || used == 0 || count < 1) return {};
  const int64_t words = parse_words(name.substr(used));
  if (count > most_messages || words == 0 || words * int64_t{sizeof(Word)} > most_bytes / count) return {};
  return Row{name, Kind::messages, count, words};
}

Workload::Workload(const Row &shape, int rank, int ranks)
    : row(shape),
      block(block_of(row, rank, ranks)),
      stencil(block, /* time step */ 0.125, /* spacing */ 1),
      arena(arena_words(row, block, ranks)),
      next_level(is_heat() ? block.length() : 0) {
  if (row.is_distribution()) lay_out_distribution(rank, ranks);
  if (row.kind == Kind::array_sum) summands.emplace(row.words, row.spread, rank);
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

// These transfers only say what each part of the output must hold. The input is at the start of the arena.
void Workload::lay_out_distribution(int rank, int ranks) {
  const auto part = [&](int64_t start, int index) {
    return Region::line(arena.data() + start + index * row.words, row.words);
  };
  if (row.kind == Kind::broadcast) return transfers.push_back({part(0, 0), part(0, 0), rank, broadcast_root});
  for (int source = 0; source < ranks; ++source) {
    const Region sent = part(0, row.kind == Kind::alltoall ? rank : 0);
    transfers.push_back({sent, part(output_at(row, ranks), source), rank, source});
  }
}

size_t Workload::bytes() const {
  if (row.is_collective()) return row.words * sizeof(Word);
  size_t total = 0;
  for (const Transfer &transfer : transfers) total += transfer.sent.bytes();
  return total;
}

}  // namespace bench
