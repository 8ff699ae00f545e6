// Statistics, with NumPy's meanings. Integers give the default float where a result is a fraction.
// All of these work inside compile.
#pragma once

#include <optional>
#include <vector>

#include "braze/reductions.h"
#include "braze/tensor.h"

namespace braze {

// The i64 count of the elements in each of so many equal bins. Only the last bin includes its upper
// edge, and elements outside the range or NaN are left out. Equal bounds are widened by 0.5 each.
[[nodiscard]] Tensor histogram(Input x, Int bins, Operand low, Operand high);
// The sum of their weights instead, in the dtype that sum() would give.
[[nodiscard]] Tensor histogram(Input x, Int bins, Operand low, Operand high, Input weights);

// A row with a NaN, or with no elements, gives NaN.
[[nodiscard]] Tensor median(Input x, const Axes& axes = {}, KeepDims keep = {});
// Interpolates linearly. Each `q` is from 0 to 1, and its axes come first in the result.
[[nodiscard]] Tensor quantile(Input x, Operand q, const Axes& axes = {}, KeepDims keep = {});

// These leave NaN out. A row of nothing else gives 0 for nansum, and NaN for the others.
[[nodiscard]] Tensor nansum(Input x, const Axes& axes = {}, KeepDims keep = {});
[[nodiscard]] Tensor nanmean(Input x, const Axes& axes = {}, KeepDims keep = {});
[[nodiscard]] Tensor nanmax(Input x, const Axes& axes = {}, KeepDims keep = {});
[[nodiscard]] Tensor nanmin(Input x, const Axes& axes = {}, KeepDims keep = {});
[[nodiscard]] Tensor nanvar(Input x, const Axes& axes = {}, KeepDims keep = {},
                            double correction = 0);
[[nodiscard]] Tensor nanstd(Input x, const Axes& axes = {}, KeepDims keep = {},
                            double correction = 0);

// The covariances of the rows of a matrix, each of which is a variable. A vector gives its
// variance.
[[nodiscard]] Tensor cov(Input x, double correction = 1);

// At `x`, the line through the points (xp, fp), where xp ascends. Beyond them it is level.
[[nodiscard]] Tensor interp(Input x, Input xp, Input fp);

// Inclusive. They keep the dtype, and NaN propagates.
[[nodiscard]] Tensor cumulative_max(Input x, int axis = 0);
[[nodiscard]] Tensor cumulative_min(Input x, int axis = 0);

// As scatter_add, but it multiplies.
[[nodiscard]] Tensor scatter_prod(Input base, const std::vector<std::optional<Tensor>>& indices,
                                  Operand updates);

}  // namespace braze
