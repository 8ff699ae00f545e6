// Shapes and axes, between their public form and the IR's.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/types/span.h"
#include "braze/tensor.h"
#include "ir/type.h"

namespace braze::frontend {

using Extents = absl::Span<const int64_t>;

inline Extents extents(const Shape& shape) { return {shape.begin(), shape.size()}; }
inline ir::Dims dims(const Shape& shape) { return {shape.begin(), shape.end()}; }
Shape make_shape(Extents extents);

// Nothing if the shapes do not broadcast.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

// Why no tensor can have this shape, or nothing.
std::string shape_fault(const Shape& shape);

// Each throws at the current call.
void check_shape(const Shape& shape);  // no negative extent, and within the limits
int normalize_axis(int64_t axis, const Tensor& x);
ir::Dims normalize_axes(const Axes& axes, const Tensor& x);  // distinct, in the order given

}  // namespace braze::frontend
