// A solver of small matrices that runs as one generated kernel. A few threads keep each matrix in
// shared memory, with some of its right-hand sides as further columns.
#pragma once

#include <optional>

#include "ir/library/solver.h"
#include "ir/target.h"

namespace braze::ir {

struct SmallSolver {
  Solver solver;
  int64_t batch = 0;
  int64_t order = 0;
  int64_t sides = 0;  // or the eigenvectors
  // Each group of threads takes this many of the sides, and factors the matrix for itself.
  int64_t sides_each = 0;
  int lanes = 1;             // of a group
  int groups = 1;            // of a block
  bool spans_warps = false;  // a group does

  // Nothing if the node is for a library.
  static std::optional<SmallSolver> of(const Graph& graph, const Node& node, const Target& target);

  // It is odd, so that a column lies in all the banks.
  [[nodiscard]] int64_t pitch() const { return (order + sides_each) | 1; }
  // One more says whether the matrix is finite. An odd multiple of the lanes keeps the groups of a
  // warp in different banks.
  [[nodiscard]] int64_t elements() const {
    return lanes * (ceil_div(order * pitch() + 1, int64_t{lanes}) | 1);
  }
  [[nodiscard]] int64_t groups_per_matrix() const {
    return sides == 0 ? 1 : ceil_div(sides, sides_each);
  }
};

}  // namespace braze::ir
