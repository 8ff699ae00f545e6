// Reading and writing through index tensors. Negative indices wrap once. With an index out of
// range, reading a value that depends on it throws an Error that names the operation's line.
#pragma once

#include <optional>
#include <vector>

#include "braze/tensor.h"

namespace braze {

// The axis is replaced by the axes of `indices`.
[[nodiscard]] Tensor take(Input x, Operand indices, int axis = 0);
// `indices` has the rank of `x`, and the two broadcast along the other axes.
[[nodiscard]] Tensor take_along_axis(Input x, Operand indices, int axis = -1);

// One optional index tensor per axis; where there is none, the position's own index on that axis.
// The index tensors broadcast, and result[i, j] is x[indices[0][i, j], indices[1][i, j]].
[[nodiscard]] Tensor gather(Input x, const std::vector<std::optional<Tensor>>& indices);
// The reverse: each x[i, j] is added to result[indices[0][i, j], indices[1][i, j]], from zero.
[[nodiscard]] Tensor scatter(Input x, const std::vector<std::optional<Tensor>>& indices,
                             const Shape& result);

// `base`, with each update added to, or kept if larger or smaller than, the element at its indices.
// The indices are as for scatter, and the result has the dtype of `base`.
[[nodiscard]] Tensor scatter_add(Input base, const std::vector<std::optional<Tensor>>& indices,
                                 Operand updates);
[[nodiscard]] Tensor scatter_max(Input base, const std::vector<std::optional<Tensor>>& indices,
                                 Operand updates);
[[nodiscard]] Tensor scatter_min(Input base, const std::vector<std::optional<Tensor>>& indices,
                                 Operand updates);

}  // namespace braze
