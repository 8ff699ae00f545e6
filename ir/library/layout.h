// How a library call finds its operands: strided views of stored values, and run-time factors.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "ir/attributes.h"
#include "ir/graph.h"

namespace braze::ir {

// Where the elements of a view lie in a stored operand, counted in elements.
struct Layout {
  Dims strides;
  int64_t offset = 0;
  // Each slice adds scalars[slot] * stride to the offset.
  Dims moving_slots;
  Dims moving_strides;

  [[nodiscard]] int64_t start(absl::Span<const Bits> scalars) const;
};
Dims dense_strides(absl::Span<const int64_t> shape);

// A matrix as BLAS takes it.
struct MatrixOrder {
  bool transposed = false;  // the elements of a column are adjacent, not those of a row
  int64_t leading = 0;      // the stride of the other axis
};
// Nothing if BLAS cannot read the last two axes of `strides` as a matrix of these extents.
std::optional<MatrixOrder> matrix_order(int64_t rows, int64_t columns,
                                        absl::Span<const int64_t> strides);

// A number that a call multiplies by: a coefficient, times or over one of the run's scalars.
struct Factor {
  double coefficient = 1;
  int64_t slot = kNoSlot;
  DType dtype = DType::kF32;  // of the slot
  bool divides = false;

  [[nodiscard]] double value(absl::Span<const Bits> scalars) const {
    if (slot == kNoSlot) return coefficient;
    const double scalar = to_double(scalars[slot], dtype);
    return divides ? coefficient / scalar : coefficient * scalar;
  }
  [[nodiscard]] bool is_one() const { return coefficient == 1 && slot == kNoSlot; }
};

// The attributes of a kGemm or a kAttention that do not name an offset or a factor.
inline absl::Span<const int64_t> call_form(const Node& node) {
  return absl::MakeConstSpan(node.attributes).subspan(1, node.attributes.front());
}

// `shape` with other extents for its last two axes.
Dims with_matrix(Dims shape, int64_t rows, int64_t columns);

// What the rules of library nodes are written with.
absl::Status require(bool holds, const char* otherwise);
bool is_library_extent(int64_t extent);  // positive, and fits an int
absl::Status verify_factor(const Graph& graph, const Factor& factor);
absl::Status verify_view(const Graph& graph, NodeId operand, DType dtype, const Layout& layout,
                         const Dims& shape);

}  // namespace braze::ir
