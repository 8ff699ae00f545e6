// Sorting, and sets. Sorting is stable in both directions. The two zeros are equal, and NaN counts
// as the largest.
#pragma once

#include "braze/tensor.h"

namespace braze {

enum class SortOrder { ascending, descending };

[[nodiscard]] Tensor sort(Input x, int axis = -1, SortOrder order = SortOrder::ascending);
// The i64 position along the axis that each element of sort's result comes from.
[[nodiscard]] Tensor argsort(Input x, int axis = -1, SortOrder order = SortOrder::ascending);

// The first k results of sort and of argsort: by default the largest.
struct TopK {
  Tensor values;
  Tensor indices;
};
[[nodiscard]] TopK topk(Input x, Int k, int axis = -1, SortOrder order = SortOrder::descending);

// The distinct elements, ascending. Each NaN is distinct. The number of them depends on the data,
// so these evaluate at once and wait.
[[nodiscard]] Tensor unique_values(Input x);

struct UniqueAll {
  Tensor values;
  Tensor indices;          // the row-major position of each value's first occurrence
  Tensor inverse_indices;  // shaped like x, which is values[inverse_indices]
  Tensor counts;
};
[[nodiscard]] UniqueAll unique_all(Input x);

struct UniqueCounts {
  Tensor values;
  Tensor counts;
};
[[nodiscard]] UniqueCounts unique_counts(Input x);

struct UniqueInverse {
  Tensor values;
  Tensor inverse_indices;
};
[[nodiscard]] UniqueInverse unique_inverse(Input x);

// Whether each element of `x` equals any of `set`.
[[nodiscard]] Tensor isin(Operand x, Operand set);

}  // namespace braze
