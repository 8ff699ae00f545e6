// A dense convolution of channels-last data, as a library takes it.
#pragma once

#include <string>

#include "ir/library/layout.h"

namespace braze::ir {

// x [batch, places..., inputs] and filters [outputs, taps..., inputs] give
// [batch, places..., outputs]. A third operand is a bias [outputs]. The filters are not flipped.
// A library with TF32 rounds f32 operands to that.
struct Convolution {
  // Each has an entry for every axis of places.
  Dims stride;
  Dims dilation;
  Dims before;  // zeros around x
  Dims after;
  bool relu = false;  // after the bias

  static Convolution of(const Node& node);
  [[nodiscard]] Dims attributes() const;

  [[nodiscard]] int rank() const { return static_cast<int>(stride.size()); }
  [[nodiscard]] int64_t span(int axis, const Dims& filters) const {
    return (filters[axis + 1] - 1) * dilation[axis] + 1;
  }
  [[nodiscard]] Dims result_shape(const Dims& x, const Dims& filters) const;
};

// For the descriptor.
absl::Status verify_convolution(const Graph& graph, const Node& node);
std::string describe_convolution(const Graph& graph, const Node& node);

}  // namespace braze::ir
