#include "braze/sparse.h"

#include <limits>

#include "braze/braze.h"
#include "frontend/ops/products.h"
#include "frontend/ops/segments.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

namespace {

DType index_dtype(int64_t largest) {
  return largest <= std::numeric_limits<int32_t>::max() ? DType::i32 : DType::i64;
}

// As an index, a negative number is then out of range instead of counting from the end.
Tensor without_sign(const Tensor& indices, int64_t extent) {
  const bool is_short = indices.dtype() == DType::i32 && index_dtype(extent) == DType::i32;
  return cast(indices, is_short ? DType::u32 : DType::u64);
}

void check_indices(const Tensor& indices, const char* what) {
  if (indices.ndim() != 1 || !is_integer(indices.dtype()))
    fail("the ", what, " are a vector of integers, not ", describe(indices));
}

void check_matrix_shape(const Shape& shape) {
  if (shape.size() != 2 || std::min(shape[0], shape[1]) < 0 ||
      std::max(shape[0], shape[1]) >= ir::kMaxElements)
    fail("a sparse matrix has two axes, each shorter than 2^48, not the shape ", describe(shape));
}

void check_entries(const Tensor& indices, const char* what, const Tensor& values) {
  check_indices(indices, what);
  check_same_device(indices, values);
  if (values.shape() != indices.shape())
    fail("the ", what, " and the values differ: ", describe(indices), " and ", describe(values));
}

void check_csr(const sparse::Csr& a) {
  check_matrix_shape(a.shape);
  check_indices(a.offsets, "offsets");
  check_entries(a.columns, "columns", a.values);
  check_same_device(a.offsets, a.values);
  if (a.offsets.size() != a.shape[0] + 1)
    fail("a matrix of ", a.shape[0], " rows has one more offset, not ", describe(a.offsets));
}

// The row of each entry, which is -1 or the number of rows for one that is in none.
Tensor rows_of_entries(const sparse::Csr& a) {
  // Any sum checks the offsets.
  const Tensor zero =
      sum_segments(constant(0, DType::i32, a.values.shape(), a.values.device()), a.offsets);
  return offsets_up_to_each(a.offsets + sum(zero), a.values.size()) - 1;
}

// Where each row starts, given the ascending row of each entry.
Tensor offsets_of(const Tensor& sorted_rows, int64_t rows) {
  return cast(searchsorted(sorted_rows, iota({rows + 1}, sorted_rows.device())),
              index_dtype(sorted_rows.size()));
}

// From the ascending row-major positions of the entries.
sparse::Csr from_positions(const Tensor& positions, const Tensor& values, const Shape& shape) {
  const int64_t width = std::max<int64_t>(shape[1], 1);
  sparse::Csr a{offsets_of(floor_divide(positions, width), shape[0]),
                cast(positions % width, index_dtype(shape[1])), values, shape};
  eval({a.offsets, a.columns});
  return a;
}

}  // namespace

Tensor frontend::sum_segments(const Tensor& x, const Tensor& offsets) {
  const int64_t count = x.shape()[0];
  const Extents inner = extents(x.shape()).subspan(1);
  Tensor terms =
      reshaped(x.dtype() == DType::boolean ? cast(x, DType::i64) : x, {count, ir::product(inner)});
  Tensor bounds = offsets.dtype() == DType::i32 ? offsets : cast(offsets, DType::i64);
  if (count == 0) {
    terms = constant(0, terms.dtype(), {1, ir::product(inner)}, x.device());
    bounds = where(bounds == 0, bounds, -1);
  }
  const int64_t rows = offsets.size() - 1;
  const Tensor sums =
      trace(ir::Op::kSegmentSum, terms.dtype(), {rows, ir::product(inner)}, {terms, bounds});
  return reshaped(cast(sums, x.dtype()), with_axes({rows}, inner));
}

Tensor frontend::offsets_up_to_each(const Tensor& offsets, int64_t count) {
  const Tensor none_yet = constant(0, index_dtype(offsets.size()), {count + 1}, offsets.device());
  return cumulative_sum(scatter_add(none_yet, {without_sign(offsets, count + 1)}, 1),
                        0)[slice(0, count)];
}

namespace sparse {

Tensor segment_sum(Input x, Input offsets) {
  const Call call("segment_sum", x.location());
  check_indices(offsets.tensor(), "offsets");
  if (x.tensor().ndim() == 0 || offsets.tensor().size() == 0)
    fail("needs an axis and at least one offset, not ", describe(x.tensor()), " and ",
         describe(offsets.tensor()));
  return sum_segments(cast(x.tensor(), sum_dtype(x.tensor().dtype())), offsets.tensor());
}

Tensor matmul(const Csr& a, Input vector_or_matrix) {
  const Call call("sparse::matmul", vector_or_matrix.location());
  check_csr(a);
  const Tensor& x = vector_or_matrix.tensor();
  if (x.ndim() == 0 || x.ndim() > 2 || x.shape()[0] != a.shape[1])
    fail("cannot multiply a sparse matrix of shape ", describe(a.shape), " by ", describe(x));
  const DType dtype = promote(a.values.dtype(), x.dtype());
  // A real factor stays so beside a complex one.
  const auto wide = [&](const Tensor& factor) {
    return cast(factor, arithmetic_dtype(is_complex(factor.dtype()) ? dtype : part_dtype(dtype)));
  };
  // The sum skips the entries that are in no row, but its gradient and an unfused gather would not.
  const Tensor entry = cast(iota(a.values.shape(), x.device()), index_dtype(a.values.size()));
  const Tensor counts = entry >= a.offsets[0] && entry < a.offsets[-1];
  const Tensor values = where(counts, a.values, constant_like(0, a.values));
  const Tensor terms = wide(x.ndim() == 1 ? values : expand_dims(values, 1)) *
                       wide(take(x, where(counts, without_sign(a.columns, a.shape[1]), 0), 0));
  return cast(sum_segments(terms, a.offsets), dtype);
}

Tensor to_dense(const Csr& a, Location location) {
  const Call call("sparse::to_dense", location);
  check_csr(a);
  Tensor zeros = constant(0, a.values.dtype(), a.shape, a.values.device());
  if (zeros.size() == 0) return zeros;
  if (a.values.size() == 0) return zeros + expand_dims(sum_segments(a.values, a.offsets), 1);
  const Tensor rows = rows_of_entries(a);
  const Tensor counts = rows >= 0 && rows < a.shape[0];
  return scatter_add(
      zeros, {where(counts, rows, 0), where(counts, without_sign(a.columns, a.shape[1]), 0)},
      where(counts, a.values, constant_like(0, a.values)));
}

Csr transpose(const Csr& a, Location location) {
  const Call call("sparse::transpose", location);
  check_csr(a);
  const Tensor rows = rows_of_entries(a);
  const Tensor counts = rows >= 0 && rows < a.shape[0];
  const Tensor known =
      cast(iota({std::max<int64_t>(a.shape[1], 1)}, rows.device()), index_dtype(a.shape[1]));
  // Entries that are in no row go to the end, where they are in none either.
  const Tensor keys =
      where(counts, take(known, where(counts, without_sign(a.columns, a.shape[1]), 0)), a.shape[1]);
  const Tensor order = argsort(keys);
  return {offsets_of(take(keys, order), a.shape[1]),
          take(cast(rows, index_dtype(a.shape[0])), order),
          take(a.values, order),
          {a.shape[1], a.shape[0]}};
}

Csr from_coo(Input rows, Input columns, Input values, const Shape& shape) {
  const Call call("sparse::from_coo", rows.location());
  check_matrix_shape(shape);
  check_entries(rows.tensor(), "rows", values.tensor());
  check_entries(columns.tensor(), "columns", values.tensor());
  if (shape[1] > 0 && shape[0] > std::numeric_limits<int64_t>::max() / shape[1])
    fail("the shape ", describe(shape), " has 2^63 elements or more");
  for (const int axis : {0, 1}) {
    const Tensor& indices = (axis == 0 ? rows : columns).tensor();
    if (!all(indices >= 0 && indices < shape[axis]).item<bool>())
      fail(axis == 0 ? "a row" : "a column", " is out of range for the shape ", describe(shape));
  }
  const Tensor positions =
      cast(rows.tensor(), DType::i64) * shape[1] + cast(columns.tensor(), DType::i64);
  const Tensor order = argsort(positions);
  const Tensor sorted = take(positions, order);
  // The place after the last entry starts a run too.
  const Tensor bounds = nonzero(pad(sorted, {{1, 0}}, -1) != pad(sorted, {{0, 1}}, -2))[0];
  return from_positions(take(sorted, bounds[slice(0, -1)]),
                        sum_segments(take(values, order), bounds), shape);
}

Csr from_dense(Input matrix) {
  const Call call("sparse::from_dense", matrix.location());
  check_matrix_shape(matrix.tensor().shape());
  const Tensor flat = reshaped(matrix.tensor(), {matrix.tensor().size()});
  const Tensor positions = nonzero(flat)[0];
  return from_positions(positions, take(flat, positions), matrix.tensor().shape());
}

}  // namespace sparse
}  // namespace braze
