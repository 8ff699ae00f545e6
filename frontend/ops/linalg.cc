// The solvers' primitives take and give their matrices transposed, which is LAPACK's order.
#include "braze/linalg.h"

#include <algorithm>
#include <limits>

#include "braze/braze.h"
#include "frontend/complex/arithmetic.h"
#include "frontend/ops/lu.h"
#include "frontend/ops/products.h"
#include "frontend/ops/right_sides.h"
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
    check_matrices(a);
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
  check_square_matrices(a);
  return {a, given};
}

// The results of a primitive that has several.
Tensors decompose(Op op, const Matrices& a) {
  const Tensor transposed = a.values.T();
  const ir::Type type{to_ir(a.dtype), dims(transposed.shape())};
  Tensors results = record_results(op, ir::solver_results(*ir::descriptor(op).solver, type, type),
                                   transposed.device(), {transposed});
  for (Tensor& result : results) {
    if (result.dtype() == a.dtype) result = cast(std::move(result), a.result_dtype);
  }
  return results;
}

// `a` is square, and both have one dtype.
Tensor solve_by(Op op, const Tensor& a, const Tensor& b) {
  const int64_t n = a.shape()[-1];
  const Shape batch = *frontend::broadcast_shapes(batch_shape(a), batch_shape(b));
  const Shape shape = with_axes(batch, {b.shape()[-1], n});
  Tensor matrices = broadcast(a.T(), with_axes(batch, {n, n}));
  Tensor sides = broadcast(b.T(), shape);
  // One matrix is factored once, with the batches as further right-hand sides.
  if (const int64_t count = ir::product(extents(batch)) * b.shape()[-1];
      ir::product(extents(batch_shape(a))) == 1 && count <= std::numeric_limits<int32_t>::max()) {
    matrices = reshaped(a.T(), {n, n});
    sides = reshaped(sides, {count, n});
  }
  return reshaped(frontend::trace(op, a.dtype(), sides.shape(), {matrices, sides}), shape).T();
}

}  // namespace

Tensor solve(Input a, Input b) {
  const Call call("solve", a.location());
  check_square_matrices(a.tensor());
  return solve_for_sides(a.tensor(), b.tensor(), [](const Tensor& left, const Tensor& right) {
    return solve_by(Op::kSolve, left, right);
  });
}

// With its rows and columns reversed, an upper triangle is a lower one.
Tensor solve_triangular(Input a, Input b, Triangle triangle) {
  const Call call("solve_triangular", a.location());
  check_square_matrices(a.tensor());
  return solve_for_sides(a.tensor(), b.tensor(), [&](const Tensor& left, const Tensor& right) {
    if (triangle == Triangle::lower) return solve_by(Op::kTriangularSolve, left, right);
    return flip(solve_by(Op::kTriangularSolve, flip(left, {-2, -1}), flip(right, -2)), -2);
  });
}

Tensor cholesky_solve(Input lower, Input b) {
  const Call call("cholesky_solve", lower.location());
  check_square_matrices(lower.tensor());
  return solve_for_sides(lower.tensor(), b.tensor(), [](const Tensor& l, const Tensor& right) {
    return solve_triangular(adjoint(l), solve_triangular(l, right, Triangle::lower),
                            Triangle::upper);
  });
}

Lu lu_factor(Input a) {
  const Call call("lu_factor", a.location());
  const Tensors parts = decompose(Op::kLu, square(a.tensor(), a.tensor().dtype()));
  // After a pivot of zero, cuBLAS goes on to divide by it.
  const Tensor is_singular = expand_dims(any(diagonal(parts[0]) == 0, -1), {-2, -1});
  return {where(is_singular && !isfinite(parts[0]), 0, parts[0]).T(), parts[1] - 1};
}

Tensor inv(Input a) {
  const Call call("inv", a.location());
  const Matrices matrices = square(a.tensor(), a.tensor().dtype());
  // The inverse of the transpose, in LAPACK's order, is the inverse in ours.
  const Shape shape = matrices.values.shape();
  const Tensor identity = eye(matrices.rows, matrices.dtype, a.tensor().device());
  return cast(frontend::trace(Op::kSolve, matrices.dtype, shape,
                              {matrices.values, broadcast(identity, shape)}),
              matrices.result_dtype);
}

Tensor det(Input a) {
  const Call call("det", a.location());
  const Matrices matrices = square(a.tensor(), a.tensor().dtype());
  if (matrices.rows == 0)
    return constant(1, matrices.result_dtype, matrices.batch, a.tensor().device());
  if (is_complex(matrices.dtype)) return prod(signed_pivots(lu_factor(a)), -1);
  return cast(frontend::trace(Op::kDeterminant, matrices.dtype, matrices.batch, {matrices.values}),
              matrices.result_dtype);
}

Tensor cholesky(Input a) {
  const Call call("cholesky", a.location());
  const Matrices matrices = square(a.tensor(), a.tensor().dtype());
  const Tensor factor = frontend::trace(Op::kCholesky, matrices.dtype, matrices.values.shape(),
                                        {matrices.values.T()});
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

braze::Tensor braze::frontend::solve_for_sides(
    const Tensor& a, const Tensor& b,
    absl::FunctionRef<Tensor(const Tensor& a, const Tensor& b)> solve) {
  const auto both = [&] { return absl::StrCat(describe(a), " and ", describe(b)); };
  const linalg::Matrices left(a, promote(a.dtype(), b.dtype()));
  const bool is_vector = b.ndim() == 1;
  const linalg::Matrices right(is_vector ? b[{slice(), newaxis}] : b, left.result_dtype);
  if (right.rows != left.rows) fail("the right-hand side has the wrong number of rows: ", both());
  if (!broadcast_shapes(left.batch, right.batch)) fail("the batch axes do not broadcast: ", both());
  check_same_device(a, b);
  const Tensor x = cast(solve(left.values, right.values), left.result_dtype);
  return is_vector ? squeeze(x, -1) : x;
}
