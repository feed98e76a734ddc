// An explicit diffusion step with the isotropic 27-point Laplacian.
#pragma once

#include "backend.hpp"
#include "block.hpp"

namespace heat {

HOST_DEVICE constexpr double diffusivity(int field) { return 1.0 - 0.25 * field; }

// Updates up to six boxes of every field in one launch, a cell for each index.
struct Update {
  const double *from;
  double *to;
  double rate;  // time step / (30 * spacing^2)
  int row, plane;
  int64_t field_length;
  Box boxes[6];
  unsigned ends[6];  // running totals of the boxes' cells

  HOST_DEVICE void operator()(int64_t index) const {
    auto cell = static_cast<unsigned>(index);
    Box box = boxes[0];
    // Constant subscripts, once unrolled, keep the boxes out of a GPU's slow local memory.
    for (int next = 1; next < 6; ++next) {
      if (index < ends[next - 1]) break;
      box = boxes[next];
      cell = static_cast<unsigned>(index) - ends[next - 1];
    }
    const unsigned width = box.size[0], height = box.size[1];
    const int64_t x = box.first[0] + cell % width;
    const int64_t y = box.first[1] + cell / width % height;
    const int64_t z = box.first[2] + cell / width / height;

    for (int field = 0; field < field_count; ++field) {
      const int64_t at = field * field_length + (z + 1) * plane + (y + 1) * row + (x + 1);
      const double *centre = from + at, *below = centre - plane, *above = centre + plane;
      const double faces = sides(centre) + *below + *above;
      const double edges = diagonals(centre) + sides(below) + sides(above);
      const double corners = diagonals(below) + diagonals(above);
      to[at] = *centre + diffusivity(field) * rate * (14 * faces + 3 * edges + corners - 128 * *centre);
    }
  }

  HOST_DEVICE double sides(const double *u) const { return u[-1] + u[1] + u[-row] + u[row]; }
  HOST_DEVICE double diagonals(const double *u) const { return u[-row - 1] + u[-row + 1] + u[row - 1] + u[row + 1]; }
};

class Stencil {
 public:
  Stencil(const Block &block, double time_step, double spacing)
      : block_(block), rate_(time_step / (30 * spacing * spacing)), whole_{block.owned()} {
    // Peeling a layer off each side leaves disjoint boxes, however thin the block is.
    Box rest = block.owned();
    for (int axis = 2; axis >= 0; --axis) {
      for (const bool low_side : {true, false}) {
        if (rest.size[axis] == 0) continue;
        Box layer = rest;
        layer.size[axis] = 1;
        rest.size[axis] -= 1;
        if (low_side) {
          rest.first[axis] += 1;
        } else {
          layer.first[axis] += rest.size[axis];
        }
        shell_.push_back(layer);
      }
    }
    interior_ = {rest};
  }

  // The cells that read no halo, the others, and both together.
  void interior(const double *from, double *to, const backend::Stream &on) const { apply(interior_, from, to, on); }
  void shell(const double *from, double *to, const backend::Stream &on) const { apply(shell_, from, to, on); }
  void whole(const double *from, double *to, const backend::Stream &on) const { apply(whole_, from, to, on); }

 private:
  void apply(const std::vector<Box> &boxes, const double *from, double *to, const backend::Stream &stream) const {
    Update update{from, to, rate_, int(block_.row()), int(block_.plane()), block_.field_length(), {}, {}};
    unsigned cells = 0;
    for (size_t i = 0; i < 6; ++i) {
      if (i < boxes.size()) update.boxes[i] = boxes[i];
      cells += static_cast<unsigned>(update.boxes[i].cells());
      update.ends[i] = cells;
    }
    backend::for_each(cells, stream, update);
  }

  Block block_;
  double rate_;
  std::vector<Box> whole_, interior_, shell_;
};

}  // namespace heat
