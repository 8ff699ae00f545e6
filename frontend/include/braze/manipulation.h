// Rearranging elements. None of these copies anything until a result is stored.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "braze/tensor.h"

namespace braze {

[[nodiscard]] Tensor reshape(Input x, const Shape& shape);  // one extent may be -1
[[nodiscard]] Tensor broadcast_to(Input x, const Shape& shape);
[[nodiscard]] Tensor permute_dims(Input x, const std::vector<int>& axes);
// With no axis, rolls the elements in row-major order.
[[nodiscard]] Tensor roll(Input x, int64_t shift, std::optional<Int> axis = {});
// One shift for each axis, or one for all of them.
[[nodiscard]] Tensor roll(Input x, const std::vector<int64_t>& shifts,
                          const std::vector<int>& axes);
// `widths` has a (before, after) pair for each axis, or one pair for all of them.
[[nodiscard]] Tensor pad(Input x, const std::vector<std::pair<int64_t, int64_t>>& widths,
                         Operand value = 0);
// The modes of NumPy's pad. For 1 2 3 and two more after it, they give 3 3, 2 1, 3 2 and 1 2.
enum class PadMode { edge, reflect, symmetric, wrap };
[[nodiscard]] Tensor pad(Input x, const std::vector<std::pair<int64_t, int64_t>>& widths,
                         PadMode mode);
// Every window of these extents along the axes, as NumPy's sliding_window_view: the window's own
// axes come last. `steps` has the distance between windows, for each axis or for all.
[[nodiscard]] Tensor sliding_window(Input x, const Shape& window, const Axes& axes,
                                    const Shape& steps = {});
// Of a matrix, its diagonal `k` places above the main one. Of a vector, the matrix that has it
// there.
[[nodiscard]] Tensor diag(Input x, int64_t k = 0);
[[nodiscard]] Tensor concat(const Tensors& tensors, int axis = 0,
                            Location location = Location::current());
[[nodiscard]] Tensor stack(const Tensors& tensors, int axis = 0,
                           Location location = Location::current());

// Each tensor of `x` along the axis, which they lose.
[[nodiscard]] Tensors unstack(Input x, int axis = 0);

// `axes` are the places of the new axes in the result.
[[nodiscard]] Tensor expand_dims(Input x, const Axes& axes = 0);
// With no axes given, drops every axis of extent 1.
[[nodiscard]] Tensor squeeze(Input x, const Axes& axes = {});
[[nodiscard]] Tensor flip(Input x, const Axes& axes = {});
[[nodiscard]] Tensor moveaxis(Input x, const Axes& source, const Axes& destination);

// All of `x`, so many times along each of its last axes.
[[nodiscard]] Tensor tile(Input x, const Shape& repetitions);
// Each element, so many times; with no axis, in row-major order. A tensor of counts, one for each
// position or one for all, is evaluated at once.
[[nodiscard]] Tensor repeat(Input x, Operand counts, std::optional<Int> axis = {});

[[nodiscard]] Shape broadcast_shapes(const std::vector<Shape>& shapes,
                                     Location location = Location::current());
[[nodiscard]] Tensors broadcast_arrays(const Tensors& tensors,
                                       Location location = Location::current());

}  // namespace braze
