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
// `widths` has a (before, after) pair for each axis, or one pair for all of them.
[[nodiscard]] Tensor pad(Input x, const std::vector<std::pair<int64_t, int64_t>>& widths,
                         Operand value = 0);
[[nodiscard]] Tensor concat(const Tensors& tensors, int axis = 0,
                            Location location = Location::current());
[[nodiscard]] Tensor stack(const Tensors& tensors, int axis = 0,
                           Location location = Location::current());

}  // namespace braze
