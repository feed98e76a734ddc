// What a row of the benchmark moves. Everything is counted in 8-byte words.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backend.hpp"
#include "heat3d/stencil.hpp"
#include "summands.hpp"

namespace bench {

using Word = uint64_t;
constexpr size_t mebibyte = 1 << 20;

// A box of words, of which each row is contiguous.
struct Region {
  Word *data;
  unsigned width, height, depth;
  int64_t row, plane;

  static Region line(Word *data, int64_t words) { return {data, unsigned(words), 1, 1, words, words}; }

  HOST_DEVICE unsigned words() const { return width * height * depth; }
  size_t bytes() const { return words() * sizeof(Word); }
  bool contiguous() const { return words() == width; }
  Region dense_at(Word *place) const { return {place, width, height, depth, width, int64_t{width} * height}; }

  HOST_DEVICE Word *at(unsigned i) const {
    if (i < width) return data + i;
    const unsigned rows = i / width;
    return data + rows / height * plane + rows % height * row + i % width;
  }
};

// All ranks lay out their memory alike, so `received` is filled from the place of `sent` on `from_rank`.
struct Transfer {
  Region sent, received;
  int to_rank, from_rank;
};

enum class Kind {
  messages, faces, heat_overlapped, heat_serial, reduction, host_reduction,
  broadcast, allgather, alltoall, minloc, array_sum
};

// Of the broadcasts that are checked, and of all those of a row with a fixed root.
constexpr int broadcast_root = 0;

struct Row {
  std::string name;
  Kind kind;
  int64_t count = 1, words = 1;  // of messages; or the words of a rank's part in a collective
  int cells = 0;                 // along a block's edge
  bool in_host_memory = false;   // even where the backend is a GPU
  Spread spread = Spread::ordinary;
  bool has_fixed_root = false;

  bool is_distribution() const { return kind == Kind::broadcast || kind == Kind::allgather || kind == Kind::alltoall; }
  // Whether it takes the contenders in collectives/.
  bool is_collective() const { return is_distribution() || kind == Kind::minloc || kind == Kind::array_sum; }
};

std::optional<Row> parse_row(const std::string &name);

// A row's memory on one rank.
class Workload {
 public:
  Workload(const Row &shape, int rank, int ranks);

  bool is_heat() const { return row.kind == Kind::heat_overlapped || row.kind == Kind::heat_serial; }
  bool is_reduction() const { return row.kind == Kind::reduction || row.kind == Kind::host_reduction; }
  bool is_strided() const { return row.cells > 0; }
  bool gains_from_packing() const { return is_strided() || row.count > 1; }
  size_t bytes() const;

  const Row row;
  const heat::Block block;  // of rows that have cells
  const heat::Stencil stencil;  // runs only through update, which is compiled for the backend
  const backend::Array<Word> arena;
  const backend::Array<double> next_level;  // of heat rows
  std::vector<Transfer> transfers;          // a transfer's index is its tag
  std::optional<Summands> summands;         // of array sums, whose arena holds only the result

 private:
  void lay_out_distribution(int rank, int ranks);
};

}  // namespace bench
