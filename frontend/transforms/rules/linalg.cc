// Products, solvers and decompositions. The solvers' primitives take and give their matrices
// transposed (ir/op.h), and the formulas below turn them back first.
#include "braze/control.h"
#include "frontend/complex/arithmetic.h"
#include "frontend/ops/lu.h"
#include "frontend/ops/products.h"
#include "frontend/transforms/rules/families.h"

namespace braze::frontend {
namespace {

using ir::Op;

Precision precision_of(const Step& step) {
  const ir::Dims& attributes = step.operation.node().attributes;
  return attributes.empty() ? Precision::full : static_cast<Precision>(attributes[0]);
}

Tensors matmul_jvp(const Step& step, const Tensors& tangents) {
  const auto term = [&](const Tensor& a, const Tensor& b) {
    return is_null(a) || is_null(b) ? Tensor() : step.operation.apply({a, b})[0];
  };
  return {add_terms(term(tangents[0], step.x[1]), term(step.x[0], tangents[1]))};
}

// The matrices that a batch repeats, such as a layer's weights.
Tensor distinct_matrices(const Tensor& x) {
  const Tensor source = before_broadcast(x);
  const bool is_whole = source.ndim() >= 2 && source.shape()[-2] == x.shape()[-2] &&
                        source.shape()[-1] == x.shape()[-1];
  return is_whole ? source : x;
}

bool is_transposed(const Tensor& x) {
  int64_t rows = x.ndim() - 2;
  for (const Node* node = &node_of(x); node->op == Op::kCast || node->op == Op::kPermute;
       node = node->operands[0]) {
    if (node->op == Op::kPermute) rows = node->attributes[rows];
  }
  return rows == x.ndim() - 1;
}

// matmul(a.T(), b), summed over the batch axes that `like` lacks. Those join the inner axis, so no
// matrix is stored for each member of the batch.
Tensor summed_product(const Tensor& a, const Tensor& b, const Shape& batch, const Tensor& like,
                      Precision precision) {
  const auto rank = static_cast<int>(batch.size());
  const ir::Dims target = with_rank(like.shape(), rank + 2);
  ir::Dims order;
  ir::Dims summed;
  ir::Dims kept;
  for (int axis = 0; axis < rank; ++axis) {
    (target[axis] == batch[axis] ? order : summed).push_back(axis);
    if (target[axis] == batch[axis]) kept.push_back(batch[axis]);
  }
  // The gradient of a transposed matrix is computed in the matrix's own layout.
  const auto product = [&](const Tensor& left, const Tensor& right) {
    return is_transposed(like) ? reshaped(matmul(right.T(), left, precision), like.T().shape()).T()
                               : reshaped(matmul(left.T(), right, precision), like.shape());
  };
  if (summed.empty()) return product(a, b);
  order.insert(order.end(), summed.begin(), summed.end());
  order.insert(order.end(), {rank, rank + 1});
  const auto folded = [&](const Tensor& x) {
    const Tensor all = broadcast(x, with_axes(batch, {x.shape()[-2], x.shape()[-1]}));
    return reshape(permuted(all, order), with_axes(make_shape(kept), {-1, x.shape()[-1]}));
  };
  return product(folded(a), folded(b));
}

void matmul_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Tensor a = distinct_matrices(step.x[0]);
  const Tensor b = distinct_matrices(step.x[1]);
  const Tensor& g = cotangents[0];
  const Shape batch = batch_shape(g);
  if (sums.wants(step.x[0]))
    sums.add(a, summed_product(g.T(), b.T(), batch, a, precision_of(step)));
  if (sums.wants(step.x[1])) sums.add(b, summed_product(a, g, batch, b, precision_of(step)));
}

Tensor times(const Tensor& a, const Tensor& b) { return matmul(a, b, Precision::full); }
Tensor as_row(const Tensor& x) { return x[{ellipsis, newaxis, slice()}]; }
Tensor as_column(const Tensor& x) { return x[{ellipsis, newaxis}]; }
Tensor on_diagonal(const Tensor& x) { return eye(x.shape()[-1], DType::boolean, x.device()); }
Tensor diagonal_of(const Tensor& x) { return sum(where(on_diagonal(x), x, 0), -1); }
// The diagonal's imaginary part, which is 0 in a Hermitian matrix and all there is in a skew one.
Tensor imaginary_diagonal(const Tensor& x) { return where(on_diagonal(x), x - real(x), 0); }
Tensor mirror_lower(const Tensor& x) {
  const Tensor whole = tril(x) + adjoint(tril(x, -1));
  return is_complex(x.dtype()) ? whole - imaginary_diagonal(x) : whole;
}
// x times the inverse of a.
Tensor divide_right(const Tensor& x, const Tensor& a) { return linalg::solve(a.T(), x.T()).T(); }

// 1 / (values[j] - values[i]) at [i, j], and 0 on the diagonal.
Tensor inverse_gaps(const Tensor& values) {
  const Tensor gaps = as_row(values) - as_column(values);
  const Tensor diagonal = on_diagonal(gaps);
  return where(diagonal, 0, 1 / where(diagonal, 1, gaps));
}

// As the primitive has them, y a = b.
Tensors solve_jvp(const Step& step, const Tensors& tangents) {
  const Tensor moved = is_null(tangents[0]) ? Tensor() : -times(step.y[0], tangents[0]);
  return step.operation.apply({step.x[0], add_terms(tangents[1], moved)});
}

void solve_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Tensor by_b = step.operation.apply({adjoint(step.x[0]), cotangents[0]})[0];
  sums.add(step.x[1], by_b);
  sums.add(step.x[0], -times(adjoint(step.y[0]), by_b));
}

// The primitive reads the upper triangle of its operand, as that lies.
Tensors triangular_solve_jvp(const Step& step, const Tensors& tangents) {
  return solve_jvp(step, {is_null(tangents[0]) ? Tensor() : triu(tangents[0]), tangents[1]});
}

void triangular_solve_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Tensor by_b =
      linalg::solve_triangular(conj(step.x[0]), cotangents[0].T(), linalg::Triangle::upper).T();
  sums.add(step.x[1], by_b);
  if (sums.wants(step.x[0])) sums.add(step.x[0], -triu(times(adjoint(step.y[0]), by_b)));
}

// With P A = L U, the lower and the upper part of inv(L) P dA inv(U) move L and U.
Tensors lu_jvp(const Step& step, const Tensors& tangents) {
  const Tensor factors = step.y[0].T();
  const Tensor l = unit_lower(factors);
  const Tensor left = linalg::solve_triangular(l, exchange_rows(tangents[0].T(), step.y[1] - 1),
                                               linalg::Triangle::lower);
  const Tensor inner = linalg::solve_triangular(step.y[0], left.T(), linalg::Triangle::lower).T();
  return {(times(l, tril(inner, -1)) + times(triu(inner), triu(factors))).T(), Tensor()};
}

// A matrix that the examples share is factored once.
Tensors batch_solve(const Batch& batch) {
  if (batch.is_mapped(0)) return batch_leading_axes(batch);
  const Tensor sides = moveaxis(batch.x[1], 0, -3);
  const Tensor all = reshape(sides, with_axes(batch_shape(batch.x[0]), {-1, sides.shape()[-1]}));
  const Tensor solved =
      trace(batch.operation.node().op, all.dtype(), all.shape(), {batch.x[0], all});
  return {moveaxis(reshaped(solved, sides.shape()), -3, 0)};
}

// A singular matrix has no inverse, but still has cofactors.
Tensor cofactors(const Tensor& a, const Tensor& determinant) {
  const Site site = Call::site();
  const auto by_svd = [&] {
    const ResumedCall call(site);
    const auto [u, s, vh] = linalg::svd(a);
    const Tensor orientation = as_column(as_column(sign(linalg::det(times(u, vh)))));
    return Tensors{orientation * times(u * as_row(product_of_others(s)), vh)};
  };
  const auto by_inverse = [&] {
    const ResumedCall call(site);
    return Tensors{as_column(as_column(determinant)) * linalg::inv(a).T()};
  };
  return cond(any(determinant == 0), by_svd, by_inverse)[0];
}

Tensors determinant_jvp(const Step& step, const Tensors& tangents) {
  return {sum(cofactors(step.x[0], step.y[0]) * tangents[0], {-2, -1})};
}

Tensors cholesky_jvp(const Step& step, const Tensors& tangents) {
  const Tensor l = tril(step.y[0].T());
  const auto divide = [&](const Tensor& x) {
    return linalg::solve_triangular(l, x, linalg::Triangle::lower);
  };
  const Tensor inner = divide(adjoint(divide(mirror_lower(tangents[0].T()))));
  return {times(l, tril(where(on_diagonal(inner), inner / 2, inner))).T()};
}

// Q' dQ is skew, and dR is upper triangular, which settles both.
Tensors qr_jvp(const Step& step, const Tensors& tangents) {
  const Tensor q = step.y[1].T();
  const Slice first_k = slice(none, q.shape()[-1]);
  const Tensor r = triu(step.y[0][{ellipsis, first_k}].T());
  const Tensor da = tangents[0].T();
  const Tensor moved = divide_right(da[{ellipsis, first_k}], r[{ellipsis, first_k}]);
  const Tensor within = times(adjoint(q), moved);
  Tensor turn = tril(within, -1) - adjoint(tril(within, -1));
  if (is_complex(q.dtype())) turn += imaginary_diagonal(within);
  Tensor dr = constant_like(0, step.y[0]);
  dr.set({ellipsis, first_k}, (times(adjoint(q), da) - times(turn, r)).T());
  return {dr, (times(q, turn - within) + moved).T()};
}

Tensors svd_jvp(const Step& step, const Tensors& tangents) {
  const Tensor u = step.y[0].T();
  const Tensor v = conj(step.y[1]);
  const Tensor& s = step.y[2];
  const Tensor moved = times(tangents[0].T(), v);
  const Tensor within = times(adjoint(u), moved);
  const Tensor gaps = inverse_gaps(s * s);
  const Tensor by_column = within * as_row(s);
  const Tensor by_row = within * as_column(s);
  Tensor du = times(u, gaps * (by_column + adjoint(by_column)));
  if (is_complex(u.dtype())) du += times(u, imaginary_diagonal(within) / as_row(s));
  if (u.shape()[-2] > u.shape()[-1]) du += (moved - times(u, within)) / as_row(s);
  return {du.T(), conj(times(v, gaps * (by_row + adjoint(by_row)))), real(diagonal_of(within))};
}

Tensors eigh_jvp(const Step& step, const Tensors& tangents) {
  const Tensor v = step.y[0].T();
  const Tensor within = times(adjoint(v), times(mirror_lower(tangents[0].T()), v));
  return {times(v, inverse_gaps(step.y[1]) * within).T(), real(diagonal_of(within))};
}

constexpr auto kLinalgRules = std::to_array<Rules>({
    {.op = Op::kMatmul, .jvp = matmul_jvp, .vjp = matmul_vjp, .batch = batch_leading_axes},
    {.op = Op::kSolve, .jvp = solve_jvp, .vjp = solve_vjp, .batch = batch_solve},
    {.op = Op::kTriangularSolve,
     .jvp = triangular_solve_jvp,
     .vjp = triangular_solve_vjp,
     .batch = batch_solve},
    {.op = Op::kLu, .jvp = lu_jvp, .batch = batch_leading_axes},
    {.op = Op::kDeterminant, .jvp = determinant_jvp, .batch = batch_leading_axes},
    {.op = Op::kCholesky, .jvp = cholesky_jvp, .batch = batch_leading_axes},
    {.op = Op::kQr, .jvp = qr_jvp, .batch = batch_leading_axes},
    {.op = Op::kSvd, .jvp = svd_jvp, .batch = batch_leading_axes},
    {.op = Op::kEigh, .jvp = eigh_jvp, .batch = batch_leading_axes},
});

}  // namespace

absl::Span<const Rules> linalg_rules() { return kLinalgRules; }

}  // namespace braze::frontend
