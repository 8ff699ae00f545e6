// Reductions and scans. A reduction of x[mask] leaves the other elements out without waiting.
#pragma once

#include <optional>

#include "braze/tensor.h"

namespace braze {

enum class KeepDims { no, yes };
// sum(x, -1, keepdims) leaves the reduced axis in place, with extent 1.
inline constexpr KeepDims keepdims = KeepDims::yes;  // NOLINT(readability-identifier-naming)

// Bools and narrow integers give 64-bit results.
[[nodiscard]] Tensor sum(Input x, const Axes& axes = {}, KeepDims keep = {});
[[nodiscard]] Tensor prod(Input x, const Axes& axes = {}, KeepDims keep = {});

// NaN propagates. Reducing no elements throws; for x[mask], when the result is read.
[[nodiscard]] Tensor max(Input x, const Axes& axes = {}, KeepDims keep = {});
[[nodiscard]] Tensor min(Input x, const Axes& axes = {}, KeepDims keep = {});
// max(x, 0) reads as maximum(x, 0). For an axis write max(x, {0}) or max(x, 0, keepdims).
template <Number T>
Tensor max(Input, T) = delete;
template <Number T>
Tensor min(Input, T) = delete;

[[nodiscard]] Tensor all(Input x, const Axes& axes = {}, KeepDims keep = {});
[[nodiscard]] Tensor any(Input x, const Axes& axes = {}, KeepDims keep = {});

// Integers and bools give the default float. The variance divides by the count less `correction`.
[[nodiscard]] Tensor mean(Input x, const Axes& axes = {}, KeepDims keep = {});
[[nodiscard]] Tensor var(Input x, const Axes& axes = {}, KeepDims keep = {}, double correction = 0);
[[nodiscard]] Tensor stddev(Input x, const Axes& axes = {}, KeepDims keep = {},
                            double correction = 0);

// The i64 position of the first NaN, else of the first extreme. With no axis, in row-major order.
[[nodiscard]] Tensor argmax(Input x, std::optional<Int> axis = {}, KeepDims keep = {});
[[nodiscard]] Tensor argmin(Input x, std::optional<Int> axis = {}, KeepDims keep = {});

// Inclusive, with the dtypes of sum and prod.
[[nodiscard]] Tensor cumulative_sum(Input x, int axis = 0);
[[nodiscard]] Tensor cumulative_prod(Input x, int axis = 0);

// IncludeInitial::yes puts a 0, or a 1, before the first result.
enum class IncludeInitial { no, yes };
[[nodiscard]] Tensor cumulative_sum(Input x, int axis, IncludeInitial initial);
[[nodiscard]] Tensor cumulative_prod(Input x, int axis, IncludeInitial initial);

// Each element less the one before it, `order` times over. For bools, whether they differ.
[[nodiscard]] Tensor diff(Input x, int axis = -1, int order = 1);

[[nodiscard]] Tensor count_nonzero(Input x, const Axes& axes = {}, KeepDims keep = {});

}  // namespace braze
