// The linear algebra that is written with the solvers, products and reductions.
#include <cmath>

#include "braze/braze.h"
#include "braze/control.h"
#include "braze/transforms.h"
#include "frontend/complex/arithmetic.h"
#include "frontend/ops/products.h"
#include "frontend/ops/right_sides.h"
#include "frontend/trace/operands.h"

namespace braze::linalg {

using namespace frontend;

namespace {

Tensor exact_product(const Tensor& a, const Tensor& b) { return matmul(a, b, Precision::full); }

// In the dtype that a solver would compute in.
Tensor wide_matrices(const Tensor& a) {
  check_matrices(a);
  return cast(a, arithmetic_dtype(as_float(a.dtype())));
}

double usual_tolerance(const Tensor& a) {
  return finfo(a.dtype()).eps * static_cast<double>(std::max(a.shape()[-2], a.shape()[-1]));
}

// Which singular values count as 0. NaN does not.
Tensor is_negligible(const Tensor& values, double tolerance) {
  if (!(tolerance >= 0)) fail("the tolerance cannot be ", tolerance);
  return values <= tolerance * values[{ellipsis, slice(0, 1)}];
}

// The derivative of the singular vectors needs distinct values, and this one does not.
Tensor pseudo_inverse(const Tensor& a, double tolerance) {
  if (a.size() == 0) return a.T();
  const auto forward = [&, site = Call::site()](const Tensors& in) {
    const ResumedCall call(site);
    const auto [u, s, vh] = svd(in[0]);
    return Tensors{exact_product(
        adjoint(vh) * expand_dims(where(is_negligible(s, tolerance), 0, 1 / s), -2), adjoint(u))};
  };
  const auto backward = [site = Call::site()](const Tensors& in, const Tensors& values,
                                              const Tensors& g) {
    const ResumedCall call(site);
    const Tensor& p = values[0];
    const Tensor left = exact_product(exact_product(adjoint(g[0]), p), adjoint(p));
    const Tensor right = exact_product(adjoint(p), exact_product(p, adjoint(g[0])));
    return Tensors{left - exact_product(in[0], exact_product(p, left)) + right -
                   exact_product(exact_product(right, p), in[0]) -
                   exact_product(exact_product(adjoint(p), g[0]), adjoint(p))};
  };
  return custom_vjp(forward, backward, {a})[0];
}

// A square root whose slope at 0 is taken as 0, as that of abs is.
Tensor root_of_sum(const Tensor& total, double order) {
  const Tensor safe = where(total == 0, 1, total);
  return where(total == 0, 0, order == 2 ? sqrt(safe) : pow(safe, 1 / order));
}

Tensor norm_of_magnitudes(const Tensor& x, const Axes& axes, KeepDims keep, double order) {
  if (order == 2) return root_of_sum(sum(squared_magnitude(x), axes, keep), order);
  if (order == 0) return cast(count_nonzero(x, axes, keep), part_dtype(x.dtype()));
  if (order == 1 || (order == INFINITY && x.size() == 0)) return sum(abs(x), axes, keep);
  if (std::isinf(order)) return order > 0 ? max(abs(x), axes, keep) : min(abs(x), axes, keep);
  const Tensor total = sum(pow(abs(x), order), axes, keep);
  return order > 0 ? root_of_sum(total, order) : pow(total, 1 / order);
}

Tensor finish_matrix_norm(const Tensor& norm, const Tensor& a, KeepDims keep) {
  return cast(keep == keepdims ? expand_dims(norm, {-2, -1}) : norm,
              part_dtype(as_float(a.dtype())));
}

}  // namespace

Tensor svdvals(Input a) {
  const Call call("svdvals", a.location());
  return svd(a).s;
}

Tensor eigvalsh(Input a) {
  const Call call("eigvalsh", a.location());
  return eigh(a).eigenvalues;
}

Tensor pinv(Input a, std::optional<double> tolerance) {
  const Call call("pinv", a.location());
  const Tensor wide = wide_matrices(a.tensor());
  return cast(pseudo_inverse(wide, tolerance.value_or(usual_tolerance(wide))),
              as_float(a.tensor().dtype()));
}

Tensor matrix_rank(Input a, std::optional<double> tolerance) {
  const Call call("matrix_rank", a.location());
  const Tensor wide = wide_matrices(a.tensor());
  const Tensor values = svdvals(wide);
  return count_nonzero(
      !is_negligible(values, tolerance.value_or(usual_tolerance(wide))) && !isnan(values), -1);
}

// QR serves unless R may have a singular value that counts as 0. The product of the Frobenius norms
// of R and its inverse bounds the ratio of the largest to the smallest.
Tensor lstsq(Input a, Input b) {
  const Call call("lstsq", a.location());
  return solve_for_sides(a.tensor(), b.tensor(), [](const Tensor& left, const Tensor& right) {
    const double tolerance = usual_tolerance(left);
    const int64_t n = left.shape()[-1];
    if (left.shape()[-2] < n || left.size() * right.size() == 0)
      return exact_product(pseudo_inverse(left, tolerance), right);
    const Qr factors = qr(left);
    const Tensor& r = factors.r;
    const Tensor projected = exact_product(adjoint(factors.q), right);
    const Tensor identity = eye(n, r.dtype(), r.device());
    const Tensor is_gap = identity == 1 && r == 0;
    const Tensor inverse = solve_triangular(where(is_gap, 1, r), identity, Triangle::upper);
    const Tensor has_full_rank =
        !any(is_gap) && all(matrix_norm(r) * matrix_norm(inverse) * tolerance < 1);
    const Site site = Call::site();
    const auto by_substitution = [&] {
      const ResumedCall resumed(site);
      return Tensors{solve_triangular(r, projected, Triangle::upper)};
    };
    const auto by_svd = [&] {
      const ResumedCall resumed(site);
      return Tensors{exact_product(pseudo_inverse(r, tolerance), projected)};
    };
    return cond(has_full_rank, by_substitution, by_svd)[0];
  });
}

Tensor matrix_power(Input a, int64_t n) {
  const Call call("matrix_power", a.location());
  const Tensor& given = a.tensor();
  check_square_matrices(given);
  if (n == 0)
    return broadcast(eye(given.shape()[-1], given.dtype(), given.device()), given.shape());
  Tensor power = n < 0 ? inv(given) : given;
  std::optional<Tensor> result;
  for (uint64_t bits = n < 0 ? -static_cast<uint64_t>(n) : n; bits > 0; bits /= 2) {
    if (bits % 2 == 1) result = result ? matmul(*result, power) : power;
    if (bits > 1) power = matmul(power, power);
  }
  return *result;
}

Tensor trace(Input a, int64_t offset) {
  const Call call("trace", a.location());
  return sum(diagonal(a, offset), -1);
}

Tensor cross(Input a, Input b, int axis) {
  const Call call("cross", a.location());
  const Tensor x = moveaxis(a, axis, -1);
  const Tensor y = moveaxis(b, axis, -1);
  if (x.shape()[-1] != 3 || y.shape()[-1] != 3)
    fail("needs three elements along axis ", axis, ": ", describe(a.tensor()), " and ",
         describe(b.tensor()));
  const DType dtype = promote(x.dtype(), y.dtype());
  const Tensors u = unstack(cast(x, arithmetic_dtype(dtype)), -1);
  const Tensors v = unstack(cast(y, arithmetic_dtype(dtype)), -1);
  return cast(
      stack({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]},
            axis),
      dtype);
}

Tensor vector_norm(Input x, const Axes& axes, KeepDims keep, double order) {
  const Call call("vector_norm", x.location());
  if (std::isnan(order)) fail("the order cannot be NaN");
  const DType dtype = x.tensor().dtype();
  return cast(norm_of_magnitudes(cast(x.tensor(), working_float(dtype)), axes, keep, order),
              part_dtype(as_float(dtype)));
}

Tensor matrix_norm(Input a, MatrixNorm norm, KeepDims keep) {
  const Call call("matrix_norm", a.location());
  const Tensor wide = wide_matrices(a.tensor());
  return finish_matrix_norm(
      norm == MatrixNorm::nuclear ? sum(svdvals(wide), -1) : vector_norm(wide, {-2, -1}),
      a.tensor(), keep);
}

Tensor matrix_norm(Input a, double order, KeepDims keep) {
  const Call call("matrix_norm", a.location());
  const double size = std::abs(order);
  if (size != 1 && size != 2 && !std::isinf(size))
    fail("the order is 1, 2 or infinity, or the negative of one, not ", order);
  const Tensor wide = wide_matrices(a.tensor());
  const Tensor candidates = size == 2 ? svdvals(wide) : sum(abs(wide), size == 1 ? -2 : -1);
  return finish_matrix_norm(vector_norm(candidates, -1, {}, std::copysign(INFINITY, order)),
                            a.tensor(), keep);
}

}  // namespace braze::linalg
