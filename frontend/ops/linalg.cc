// The solvers' primitives take and give their matrices transposed, which is LAPACK's order.
#include "braze/linalg.h"

#include <algorithm>
#include <limits>

#include "braze/creation.h"
#include "frontend/ops/products.h"
#include "frontend/trace/operands.h"
#include "ir/library/descriptor.h"

namespace braze::linalg {

using namespace frontend;
using ir::Op;

namespace {

// An argument, in the dtype that it is solved in.
struct Matrices {
  Matrices(const Tensor& a, DType given)
      : result_dtype(as_float(given)), dtype(arithmetic_dtype(result_dtype)) {
    if (a.ndim() < 2) fail("needs a matrix or a batch of them, not ", describe(a));
    values = cast(a, dtype);
    batch = batch_shape(a);
    rows = a.shape()[-2];
    columns = a.shape()[-1];
    if (std::max(rows, columns) > std::numeric_limits<int32_t>::max()) {
      fail("a matrix has fewer than 2^31 rows and columns, unlike ", describe(a));
    }
  }
  explicit Matrices(const Tensor& a) : Matrices(a, a.dtype()) {}

  DType result_dtype;
  DType dtype;
  Tensor values;
  Shape batch;
  int64_t rows = 0;
  int64_t columns = 0;
};

Matrices square(const Tensor& a, DType given) {
  Matrices matrices(a, given);
  if (matrices.rows != matrices.columns) fail("needs square matrices, not ", describe(a));
  return matrices;
}

// The results of a primitive that has several.
Tensors decompose(Op op, const Matrices& a) {
  const Tensor transposed = a.values.T();
  const ir::Type type{to_ir(a.dtype), dims(transposed.shape())};
  Tensors results = record_results(op, ir::solver_results(*ir::descriptor(op).solver, type, type),
                                   transposed.device(), {transposed});
  for (Tensor& result : results) result = cast(std::move(result), a.result_dtype);
  return results;
}

}  // namespace

Tensor solve(Input a, Input b) {
  const Call call("solve", a.location());
  const auto both = [&] {
    return absl::StrCat(describe(a.tensor()), " and ", describe(b.tensor()));
  };
  const Matrices left = square(a.tensor(), promote(a.tensor().dtype(), b.tensor().dtype()));
  const bool is_vector = b.tensor().ndim() == 1;
  const Matrices right(is_vector ? b.tensor()[{slice(), newaxis}] : b.tensor(), left.result_dtype);
  const int64_t n = left.rows;
  if (right.rows != n) fail("the right-hand side has the wrong number of rows: ", both());
  const std::optional<Shape> batch = broadcast_shapes(left.batch, right.batch);
  if (!batch) fail("the batch axes do not broadcast: ", both());
  const Shape shape = with_axes(*batch, {right.columns, n});
  Tensor matrices = broadcast(left.values.T(), with_axes(*batch, {n, n}));
  Tensor sides = broadcast(right.values.T(), shape);
  // One matrix is factored once, with the batches as further right-hand sides.
  if (const int64_t count = ir::product(extents(*batch)) * right.columns;
      ir::product(extents(left.batch)) == 1 && count <= std::numeric_limits<int32_t>::max()) {
    matrices = reshaped(left.values.T(), {n, n});
    sides = reshaped(sides, {count, n});
  }
  const Tensor x =
      cast(reshaped(trace(Op::kSolve, left.dtype, sides.shape(), {matrices, sides}), shape),
           left.result_dtype);
  return is_vector ? reshaped(x, with_axes(*batch, {n})) : x.T();
}

Tensor inv(Input a) {
  const Call call("inv", a.location());
  const Matrices matrices = square(a.tensor(), a.tensor().dtype());
  // The inverse of the transpose, in LAPACK's order, is the inverse in ours.
  const Shape shape = matrices.values.shape();
  const Tensor identity = eye(matrices.rows, matrices.dtype, a.tensor().device());
  return cast(
      trace(Op::kSolve, matrices.dtype, shape, {matrices.values, broadcast(identity, shape)}),
      matrices.result_dtype);
}

Tensor det(Input a) {
  const Call call("det", a.location());
  const Matrices matrices = square(a.tensor(), a.tensor().dtype());
  if (matrices.rows == 0)
    return constant(1, matrices.result_dtype, matrices.batch, a.tensor().device());
  return cast(trace(Op::kDeterminant, matrices.dtype, matrices.batch, {matrices.values}),
              matrices.result_dtype);
}

Tensor cholesky(Input a) {
  const Call call("cholesky", a.location());
  const Matrices matrices = square(a.tensor(), a.tensor().dtype());
  const Tensor factor =
      trace(Op::kCholesky, matrices.dtype, matrices.values.shape(), {matrices.values.T()});
  return cast(tril(factor.T()), matrices.result_dtype);
}

Qr qr(Input a) {
  const Call call("qr", a.location());
  const Matrices matrices(a.tensor());
  const int64_t k = std::min(matrices.rows, matrices.columns);
  const Tensors parts = decompose(Op::kQr, matrices);
  return {parts[1].T(), triu(parts[0][{ellipsis, slice(none, k)}].T())};
}

Svd svd(Input a) {
  const Call call("svd", a.location());
  const Matrices matrices(a.tensor());
  if (matrices.rows < matrices.columns) {
    const Svd tall = svd(a.tensor().T());
    return {tall.vh.T(), tall.s, tall.u.T()};
  }
  const Tensors parts = decompose(Op::kSvd, matrices);
  return {parts[0].T(), parts[2], parts[1].T()};
}

Eigh eigh(Input a) {
  const Call call("eigh", a.location());
  const Matrices matrices = square(a.tensor(), a.tensor().dtype());
  const Tensors parts = decompose(Op::kEigh, matrices);
  return {parts[1], parts[0].T()};
}

}  // namespace braze::linalg
