// Solvers and factorisations of the matrices in the last two axes. They compute in f32, f64 or a
// complex dtype, and integers give the default float. If a matrix is singular or indefinite where
// it may not be, reading a value that depends on it throws an Error that names the call's line.
#pragma once

#include <optional>

#include "braze/products.h"
#include "braze/reductions.h"
#include "braze/tensor.h"

namespace braze::linalg {

[[nodiscard]] Tensor inv(Input a);
// x, such that matmul(a, x) is b. Batches broadcast, and `b` may be one vector.
[[nodiscard]] Tensor solve(Input a, Input b);
[[nodiscard]] Tensor det(Input a);
// The lower triangular l with a = l l^T. It reads the lower triangle of `a`.
[[nodiscard]] Tensor cholesky(Input a);

// As solve, but it reads only that triangle of `a`.
enum class Triangle { lower, upper };
[[nodiscard]] Tensor solve_triangular(Input a, Input b, Triangle triangle);
// solve(a, b), given cholesky(a).
[[nodiscard]] Tensor cholesky_solve(Input lower, Input b);

// For solving with one matrix many times. As in SciPy, `factors` has U, and L without its diagonal
// of ones, and row i was exchanged with row pivots[i]. A singular matrix fails only in lu_solve.
struct Lu {
  Tensor factors;
  Tensor pivots;  // i32 [..., n]
};
[[nodiscard]] Lu lu_factor(Input a);
[[nodiscard]] Tensor lu_solve(const Lu& lu, Input b);

// det(a) is sign * exp(logabsdet). A singular matrix gives 0 and minus infinity.
struct Slogdet {
  Tensor sign;
  Tensor logabsdet;
};
[[nodiscard]] Slogdet slogdet(Input a);

// The reduced forms. For m by n matrices, k is the smaller of m and n.
struct Qr {
  Tensor q;  // [..., m, k]
  Tensor r;  // [..., k, n]
};
[[nodiscard]] Qr qr(Input a);

struct Svd {
  Tensor u;   // [..., m, k]
  Tensor s;   // [..., k], descending
  Tensor vh;  // [..., k, n]
};
[[nodiscard]] Svd svd(Input a);

// Of a symmetric matrix. It reads the lower triangle.
struct Eigh {
  Tensor eigenvalues;   // [..., n], ascending
  Tensor eigenvectors;  // [..., n, n], one in each column
};
[[nodiscard]] Eigh eigh(Input a);

[[nodiscard]] Tensor svdvals(Input a);
[[nodiscard]] Tensor eigvalsh(Input a);

// These take singular values up to `tolerance` times the largest as 0. By default that is the
// dtype's epsilon times the longer side.
[[nodiscard]] Tensor pinv(Input a, std::optional<double> tolerance = {});
[[nodiscard]] Tensor matrix_rank(Input a, std::optional<double> tolerance = {});
// The shortest x for which matmul(a, x) is nearest to b. `b` may be one vector.
[[nodiscard]] Tensor lstsq(Input a, Input b);

[[nodiscard]] Tensor matrix_power(Input a, int64_t n);
// The elements `offset` places above the main diagonal, and their sum.
[[nodiscard]] Tensor diagonal(Input a, int64_t offset = 0);
[[nodiscard]] Tensor trace(Input a, int64_t offset = 0);
// Of vectors of three elements along the axis. The other axes broadcast.
[[nodiscard]] Tensor cross(Input a, Input b, int axis = -1);

// An order may be any number, or infinite. That of 0 counts the elements that are not 0.
[[nodiscard]] Tensor vector_norm(Input x, const Axes& axes = {}, KeepDims keep = {},
                                 double order = 2);
enum class MatrixNorm { frobenius, nuclear };
[[nodiscard]] Tensor matrix_norm(Input a, MatrixNorm norm = MatrixNorm::frobenius,
                                 KeepDims keep = {});
// The order is 1, 2 or infinity, or the negative of one.
[[nodiscard]] Tensor matrix_norm(Input a, double order, KeepDims keep = {});

// NOLINTBEGIN(misc-unused-using-decls): the Array API has these here too.
using braze::matmul;
using braze::matrix_transpose;
using braze::outer;
using braze::tensordot;
using braze::vecdot;
// NOLINTEND(misc-unused-using-decls)

}  // namespace braze::linalg
