// An unstructured mesh of triangles on the unit square, and its partition. Every rank derives the same one.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "scramble.h"

namespace poisson {

using Point = std::array<double, 2>;
using Triangle = std::array<int64_t, 3>;  // its nodes, anticlockwise

struct Mesh {
  static constexpr int boundary = -1;  // in place of an owner: the solution is zero there, so it is no unknown

  std::vector<Point> nodes;
  std::vector<Triangle> triangles;
  std::vector<int> owners;  // of the nodes

  // A grid whose nodes are jittered and shuffled, and whose cells are cut along random diagonals.
  Mesh(int cells, uint64_t seed, int ranks) : nodes((cells + 1) * (cells + 1)), owners(nodes.size(), boundary) {
    const auto random = [&] { return seed = scramble(seed); };
    // Less than a quarter of a cell, so that no triangle turns over.
    const auto jitter = [&] { return 0.4 * (double(random() >> 11) * 0x1p-53 - 0.5); };

    std::vector<int64_t> numbers(nodes.size()), inner;
    std::iota(numbers.begin(), numbers.end(), 0);
    for (size_t i = 1; i < numbers.size(); ++i) std::swap(numbers[i], numbers[random() % (i + 1)]);
    const auto node = [&](int i, int j) { return numbers[j * (cells + 1) + i]; };

    for (int j = 0; j <= cells; ++j) {
      for (int i = 0; i <= cells; ++i) {
        const bool inner_x = i % cells != 0, inner_y = j % cells != 0;
        nodes[node(i, j)] = {(i + inner_x * jitter()) / cells, (j + inner_y * jitter()) / cells};
        if (inner_x && inner_y) inner.push_back(node(i, j));
        if (i == cells || j == cells) continue;
        std::array<int64_t, 4> corners{node(i, j), node(i + 1, j), node(i + 1, j + 1), node(i, j + 1)};
        std::rotate(corners.begin(), corners.begin() + random() % 2, corners.end());
        triangles.push_back({corners[0], corners[1], corners[2]});
        triangles.push_back({corners[0], corners[2], corners[3]});
      }
    }
    bisect(inner.data(), inner.data() + inner.size(), 0, ranks, 0);
  }

 private:
  // Recursive coordinate bisection.
  void bisect(int64_t *first, int64_t *last, int first_rank, int ranks, int axis) {
    if (ranks == 1) {
      std::for_each(first, last, [&](int64_t node) { owners[node] = first_rank; });
      return;
    }
    const int half = ranks / 2;
    int64_t *cut = first + (last - first) * half / ranks;
    std::nth_element(first, cut, last, [&](int64_t a, int64_t b) { return nodes[a][axis] < nodes[b][axis]; });
    bisect(first, cut, first_rank, half, 1 - axis);
    bisect(cut, last, first_rank + half, ranks - half, 1 - axis);
  }
};

}  // namespace poisson
