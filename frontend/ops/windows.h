// What sliding_window, convolution and pooling share.
#pragma once

#include "frontend/trace/trace.h"

namespace braze::frontend {

// Replaces an axis by the places of a window, and appends an axis for its `taps` elements.
Tensor windows_along(const Tensor& x, int axis, int64_t taps, int64_t step, int64_t dilation = 1);

Tensor with_zeros(const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& widths);
// With stride - 1 zeros between the elements along an axis, and so many before and after them. A
// negative number cuts off as many.
Tensor spread_out(const Tensor& x, int axis, int64_t stride, int64_t before, int64_t after);

// One value for each of `count` axes, from one for each, one for all, or none for `usual`. Each is
// at least `least`. `what` names them in an error.
ir::Dims for_each_axis(const char* what, const Shape& given, size_t count, int64_t usual,
                       int64_t least);

}  // namespace braze::frontend
