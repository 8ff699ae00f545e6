// Matrix products and other contractions. Half types accumulate in f32, integers wrap, and bools
// use `and` and `or`.
#pragma once

#include <string_view>
#include <vector>

#include "braze/options.h"
#include "braze/tensor.h"

namespace braze {

// As NumPy: the last two axes are matrices and the others broadcast. A vector is a row on the left
// and a column on the right.
[[nodiscard]] Tensor matmul(Input a, Input b);
[[nodiscard]] Tensor matmul(Input a, Input b, Precision precision);
// The sums are kept in a dtype at least as wide as `result`, and converted to it once: bf16 to f32,
// i8 to i32, f8e4m3 to bf16. Floats need a float result.
[[nodiscard]] Tensor matmul(Input a, Input b, DType result);
// Rows offsets[g] to offsets[g + 1] of x [rows, k] are multiplied by w[g] [k, n]. Rows in no group
// give zeros. Reading the result throws if an offset is negative, above `rows`, or below the last.
[[nodiscard]] Tensor grouped_matmul(Input x, Input w, Input offsets);
[[nodiscard]] Tensor matrix_transpose(Input x);  // x.T()

// Dot products along one axis, which is counted from the last. The other axes broadcast.
[[nodiscard]] Tensor vecdot(Input a, Input b, int axis = -1);
[[nodiscard]] Tensor outer(Input a, Input b);  // of two vectors

// Contracts the last `axes` axes of `a` with the first of `b`, or the listed ones in pairs.
[[nodiscard]] Tensor tensordot(Input a, Input b, int axes = 2);
[[nodiscard]] Tensor tensordot(Input a, Input b, const Axes& a_axes, const Axes& b_axes);

// NumPy's notation: einsum("bij,bjk->bik", {a, b}). With more than two operands, the pair with the
// smallest result is contracted first.
[[nodiscard]] Tensor einsum(std::string_view subscripts, const Tensors& operands,
                            Location location = Location::current());

}  // namespace braze
