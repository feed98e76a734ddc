// The analytic solution: in each field, a Gaussian hot spot that spreads in the periodic unit cube.
#pragma once

#include <cmath>
#include <vector>

#include "stencil.hpp"

namespace heat {

class Exact {
 public:
  Exact(int cells, double time) {
    constexpr double width = 0.11;
    constexpr double centres[field_count][3] = {{0.36, 0.38, 0.50}, {0.64, 0.44, 0.48}, {0.47, 0.66, 0.53}};
    for (int field = 0; field < field_count; ++field) {
      const double variance = width * width + 2 * diffusivity(field) * time;
      for (int axis = 0; axis < 3; ++axis) {
        for (int cell = 0; cell < cells; ++cell) {
          double sum = 0;
          for (int image = -2; image <= 2; ++image) {
            const double distance = (cell + 0.5) / cells - centres[field][axis] + image;
            sum += std::exp(-distance * distance / (2 * variance));
          }
          profiles_[field][axis].push_back(sum * width / std::sqrt(variance));
        }
      }
    }
  }

  double at(int field, const Triple &cell) const {
    return profiles_[field][0][cell[0]] * profiles_[field][1][cell[1]] * profiles_[field][2][cell[2]];
  }

 private:
  std::vector<double> profiles_[field_count][3];  // the solution is a product of one for each axis
};

}  // namespace heat
