// One rank's share of a periodic 3-D grid, and the halo messages that it needs.
#pragma once

#include <mpi.h>

#include <array>
#include <cstdint>
#include <vector>

namespace heat {

constexpr int field_count = 3;

using Triple = std::array<int, 3>;

// Cells of a block. Owned cells are numbered from 0, so the halo lies at -1 and at the block's size.
struct Box {
  int first[3];
  int size[3];

  int64_t cells() const { return int64_t{size[0]} * size[1] * size[2]; }
};

// The cells that travel in one of the 26 directions: out of one side of the block, and into the opposite one.
struct Halo {
  Box sent, received;
  int to_rank, from_rank;
};

// Fields are stored one after another, each with x varying fastest and a halo one cell deep.
struct Block {
  Triple ranks;   // along each axis
  Triple place;   // this rank's among them
  Triple origin;  // of the owned cells, in the whole grid
  Triple size;

  static Triple rank_grid(int rank_count) {
    Triple counts{};
    MPI_Dims_create(rank_count, 3, counts.data());
    return counts;
  }

  Block(const Triple &grid_cells, int rank, int rank_count) : ranks(rank_grid(rank_count)) {
    place = {rank % ranks[0], rank / ranks[0] % ranks[1], rank / ranks[0] / ranks[1]};
    for (int axis = 0; axis < 3; ++axis) {
      origin[axis] = grid_cells[axis] * place[axis] / ranks[axis];
      size[axis] = grid_cells[axis] * (place[axis] + 1) / ranks[axis] - origin[axis];
    }
  }

  int64_t row() const { return size[0] + 2; }
  int64_t plane() const { return row() * (size[1] + 2); }
  int64_t field_length() const { return plane() * (size[2] + 2); }
  int64_t length() const { return field_count * field_length(); }

  int64_t index(int field, int x, int y, int z) const {
    return field * field_length() + (z + 1) * plane() + (y + 1) * row() + (x + 1);
  }
  int64_t index(int field, const Box &box) const { return index(field, box.first[0], box.first[1], box.first[2]); }

  Box owned() const { return {{0, 0, 0}, {size[0], size[1], size[2]}}; }

  int neighbour(const Triple &step) const {
    int rank = 0;
    for (int axis = 2; axis >= 0; --axis) {
      rank = rank * ranks[axis] + (place[axis] + step[axis] + ranks[axis]) % ranks[axis];
    }
    return rank;
  }

  // The 6 faces, 12 edges and 8 corners, in the same order on every rank.
  std::vector<Halo> halos() const {
    std::vector<Halo> all;
    for (int direction = 0; direction < 27; ++direction) {
      const Triple step{direction % 3 - 1, direction / 3 % 3 - 1, direction / 9 - 1};
      if (step == Triple{0, 0, 0}) continue;
      Halo halo{owned(), owned(), neighbour(step), neighbour({-step[0], -step[1], -step[2]})};
      for (int axis = 0; axis < 3; ++axis) {
        if (step[axis] == 0) continue;
        halo.sent.size[axis] = halo.received.size[axis] = 1;
        halo.sent.first[axis] = step[axis] > 0 ? size[axis] - 1 : 0;
        halo.received.first[axis] = step[axis] > 0 ? -1 : size[axis];
      }
      all.push_back(halo);
    }
    return all;
  }
};

}  // namespace heat
