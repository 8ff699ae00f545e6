#include "braze/products.h"

#include <algorithm>
#include <numeric>

#include "braze/elementwise.h"
#include "braze/operators.h"
#include "braze/reductions.h"
#include "frontend/device/options.h"
#include "frontend/ops/products.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

Shape frontend::batch_shape(const Tensor& matrices) {
  return make_shape(extents(matrices.shape()).first(matrices.ndim() - 2));
}

Shape frontend::with_axes(const Shape& batch, Extents inner) {
  ir::Dims shape = dims(batch);
  shape.insert(shape.end(), inner.begin(), inner.end());
  return make_shape(shape);
}

void frontend::check_matrices(const Tensor& a) {
  if (a.ndim() < 2) fail("needs a matrix or a batch of them, not ", describe(a));
}

void frontend::check_square_matrices(const Tensor& a) {
  check_matrices(a);
  if (a.shape()[-2] != a.shape()[-1]) fail("needs square matrices, not ", describe(a));
}

Tensor frontend::sum_in_dtype(const Tensor& x, const Axes& axes) {
  return cast(sum(x, axes), x.dtype());
}

namespace {

// Of operands that have one dtype, but that one may be real beside a complex one.
Tensor multiply_matrices(const Tensor& a, const Tensor& b, const Shape& batch,
                         Precision precision) {
  const int64_t m = a.shape()[-2];
  const int64_t k = a.shape()[-1];
  const int64_t n = b.shape()[-1];
  const DType result = promote(a.dtype(), b.dtype());
  const Shape shape = with_axes(batch, {m, n});
  if (k == 0) return constant(0, result, shape, a.device());
  const DType dtype = result == DType::boolean ? DType::i64 : result;
  ir::Dims attributes;
  if (part_dtype(dtype) == DType::f32 && precision != Precision::full) {
    attributes.push_back(static_cast<int64_t>(precision));
  }
  const auto operand = [&](const Tensor& x, Extents inner) {
    return broadcast(is_inexact(dtype) ? x : cast(x, dtype), with_axes(batch, inner));
  };
  return cast(
      trace(ir::Op::kMatmul, dtype, shape, {operand(a, {m, k}), operand(b, {k, n})}, attributes),
      result);
}

// The dtypes that an operand is converted to in turn, for a product that is given in `result`.
// Routing sees through the widening of a half type to f32, so an operand passes through one if it
// can.
std::pair<DType, DType> conversions_for(DType common, DType result) {
  if (!is_float(result)) return {result, result};
  DType first = is_float(common) ? common : arithmetic_dtype(result);
  // Both half types hold every value of a byte.
  if (ir::byte_size(to_ir(common)) == 1) first = result == DType::f16 ? result : DType::bf16;
  return {first, first == result ? result : arithmetic_dtype(promote(first, result))};
}

// The axes of `x` that are not listed, and their extents.
std::pair<ir::Dims, ir::Dims> other_axes(const Tensor& x, const ir::Dims& listed) {
  std::pair<ir::Dims, ir::Dims> others;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (std::ranges::count(listed, axis) > 0) continue;
    others.first.push_back(axis);
    others.second.push_back(x.shape()[axis]);
  }
  return others;
}

Tensor checked_matmul(const Tensor& left, const Tensor& right, std::optional<DType> result,
                      Precision precision) {
  const auto both = [&] { return absl::StrCat(describe(left), " and ", describe(right)); };
  check_same_device(left, right);
  check_precision(precision);
  if (left.ndim() == 0 || right.ndim() == 0) fail("an operand has no axes: ", both());
  const Tensor rows = left.ndim() == 1 ? reshaped(left, {1, left.size()}) : left;
  const Tensor columns = right.ndim() == 1 ? reshaped(right, {right.size(), 1}) : right;
  if (rows.shape()[-1] != columns.shape()[-2]) fail("inner sizes differ: ", both());
  const std::optional<Shape> batch = broadcast_shapes(batch_shape(rows), batch_shape(columns));
  if (!batch) fail("the batch axes do not broadcast: ", both());

  const DType common = promote(left.dtype(), right.dtype());
  const DType dtype = result.value_or(common);
  const bool has_float = is_inexact(left.dtype()) || is_inexact(right.dtype());
  if ((has_float && !is_inexact(dtype)) || (is_complex(common) && !is_complex(dtype)) ||
      (dtype == DType::boolean && common != dtype)) {
    fail("cannot give the product of ", both(), " in ", describe(dtype),
         "; convert it with astype");
  }
  const auto [first, working] = conversions_for(common, dtype);
  const auto converted = [&](const Tensor& x) {
    return is_complex(x.dtype()) ? cast(x, working)
                                 : cast(cast(x, part_dtype(first)), part_dtype(working));
  };
  Tensor product =
      cast(multiply_matrices(converted(rows), converted(columns), *batch, precision), dtype);
  if (left.ndim() > 1 && right.ndim() > 1) return product;
  ir::Dims kept;
  if (left.ndim() > 1) kept.push_back(rows.shape()[-2]);
  if (right.ndim() > 1) kept.push_back(columns.shape()[-1]);
  return reshaped(std::move(product), with_axes(*batch, kept));
}

}  // namespace

Tensor matmul(Input a, Input b) { return matmul(std::move(a), std::move(b), settings().precision); }

Tensor matmul(Input a, Input b, Precision precision) {
  const Call call("matmul", a.location());
  return checked_matmul(a.tensor(), b.tensor(), std::nullopt, precision);
}

Tensor matmul(Input a, Input b, DType result) {
  const Call call("matmul", a.location());
  check_dtype(result);
  return checked_matmul(a.tensor(), b.tensor(), result, settings().precision);
}

Tensor matrix_transpose(Input x) {
  const Call call("matrix_transpose", x.location());
  return x.tensor().T();
}

Tensor vecdot(Input a, Input b, int axis) {
  const Call call("vecdot", a.location());
  const Tensor& left = a.tensor();
  const Tensor& right = b.tensor();
  if (axis >= 0 && left.ndim() != right.ndim()) {
    fail("the ranks of ", describe(left), " and ", describe(right),
         " differ, so the axis has to be negative");
  }
  if (left.shape()[normalize_axis(axis, left)] != right.shape()[normalize_axis(axis, right)]) {
    fail("the vectors' lengths differ: ", describe(left), " and ", describe(right));
  }
  const DType result = promote(left.dtype(), right.dtype());
  const DType dtype = result == DType::boolean ? DType::i64 : arithmetic_dtype(result);
  return cast(sum(conj(cast(cast(left, result), dtype)) * cast(cast(right, result), dtype), axis),
              result);
}

Tensor outer(Input a, Input b) {
  const Call call("outer", a.location());
  if (a.tensor().ndim() != 1 || b.tensor().ndim() != 1) {
    fail("needs vectors, not ", describe(a.tensor()), " and ", describe(b.tensor()));
  }
  return a.tensor()[{slice(), newaxis}] * b;
}

Tensor tensordot(Input a, Input b, int axes) {
  const Call call("tensordot", a.location());
  if (axes < 0 || axes > std::min(a.tensor().ndim(), b.tensor().ndim())) {
    fail("cannot contract ", axes, " axes of ", describe(a.tensor()), " and ",
         describe(b.tensor()));
  }
  std::vector<int> last(axes);
  std::vector<int> first(axes);
  std::iota(last.begin(), last.end(), -axes);
  std::iota(first.begin(), first.end(), 0);
  return tensordot(a, b, last, first);
}

Tensor tensordot(Input a, Input b, const Axes& a_axes, const Axes& b_axes) {
  const Call call("tensordot", a.location());
  const Tensor& left = a.tensor();
  const Tensor& right = b.tensor();
  const ir::Dims left_inner = normalize_axes(a_axes, left);
  ir::Dims right_order = normalize_axes(b_axes, right);
  if (!std::ranges::equal(left_inner, right_order, [&](int64_t i, int64_t j) {
        return left.shape()[i] == right.shape()[j];
      })) {
    fail("the contracted axes differ in number or extent: ", describe(left), " and ",
         describe(right));
  }
  int64_t k = 1;
  for (const int64_t axis : left_inner) k *= left.shape()[axis];
  auto [left_order, rows] = other_axes(left, left_inner);
  const auto [right_outer, columns] = other_axes(right, right_order);
  left_order.insert(left_order.end(), left_inner.begin(), left_inner.end());
  right_order.insert(right_order.end(), right_outer.begin(), right_outer.end());
  return reshaped(matmul(reshaped(permuted(left, left_order), {ir::product(rows), k}),
                         reshaped(permuted(right, right_order), {k, ir::product(columns)})),
                  with_axes(make_shape(rows), columns));
}

}  // namespace braze
