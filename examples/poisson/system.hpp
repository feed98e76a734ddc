// One rank's rows of the linear finite-element system for -laplacian(u) = source, with u = 0 on the boundary.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "mesh.hpp"

namespace poisson {

// Polynomials, since sin and exp round differently from one machine to the next.
inline double solution(Point at) { return 16 * at[0] * (1 - at[0]) * at[1] * (1 - at[1]); }
inline double source(Point at) { return 32 * (at[0] * (1 - at[0]) + at[1] * (1 - at[1])); }

// Local indices. Both ends list their nodes in the mesh's order, so the lists agree with no communication.
struct Halo {
  std::vector<int64_t> sent, received;
};

struct System {
  int64_t rows = 0;
  std::vector<int64_t> nodes;  // of each local index: first those of the rows, then the ghosts
  std::vector<int64_t> row_starts{0}, columns;
  std::vector<double> values, load;
  std::map<int, Halo> halos;  // by neighbour

  System(const Mesh &mesh, int rank) {
    std::vector<int64_t> local(mesh.nodes.size(), -1);
    const auto number = [&](int64_t node) {
      if (local[node] < 0) {
        local[node] = nodes.size();
        nodes.push_back(node);
      }
      return local[node];
    };
    for (size_t node = 0; node < mesh.nodes.size(); ++node) {
      if (mesh.owners[node] == rank) rows = number(node) + 1;
    }

    // Entries are summed in the mesh's order of triangles, and a row keeps them in its order of nodes. The order of
    // local indices would make the rounding depend on the partition.
    std::vector<std::map<int64_t, double>> matrix(rows);
    load.resize(rows);
    for (const Triangle &triangle : mesh.triangles) {
      Point edges[3];  // each is opposite its node
      for (int i = 0; i < 3; ++i) {
        const Point from = mesh.nodes[triangle[(i + 1) % 3]], to = mesh.nodes[triangle[(i + 2) % 3]];
        edges[i] = {to[0] - from[0], to[1] - from[1]};
      }
      const double area = (edges[0][0] * edges[1][1] - edges[0][1] * edges[1][0]) / 2;
      for (int i = 0; i < 3; ++i) {
        if (mesh.owners[triangle[i]] != rank) continue;
        const int64_t row = local[triangle[i]];
        load[row] += source(mesh.nodes[triangle[i]]) * area / 3;
        for (int j = 0; j < 3; ++j) {
          if (mesh.owners[triangle[j]] == Mesh::boundary) continue;
          matrix[row][triangle[j]] += (edges[i][0] * edges[j][0] + edges[i][1] * edges[j][1]) / (4 * area);
        }
      }
    }

    for (int64_t row = 0; row < rows; ++row) {
      for (const auto &[node, value] : matrix[row]) {
        columns.push_back(number(node));
        values.push_back(value);
        if (mesh.owners[node] == rank) continue;
        // The matrix is symmetric, so a rank that this row reads from also reads this row's node.
        std::vector<int64_t> &sent = halos[mesh.owners[node]].sent;
        if (sent.empty() || sent.back() != row) sent.push_back(row);
      }
      row_starts.push_back(columns.size());
    }
    for (size_t node = 0; node < mesh.nodes.size(); ++node) {
      if (local[node] >= rows) halos[mesh.owners[node]].received.push_back(local[node]);
    }
  }
};

}  // namespace poisson
