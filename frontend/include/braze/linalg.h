// Solvers and factorisations of the matrices in the last two axes. They compute in f32 or f64, and
// integers give the default float. If a matrix is singular or indefinite where it may not be,
// reading a value that depends on it throws an Error that names the call's line.
#pragma once

#include "braze/tensor.h"

namespace braze::linalg {

[[nodiscard]] Tensor inv(Input a);
// x, such that matmul(a, x) is b. Batches broadcast, and `b` may be one vector.
[[nodiscard]] Tensor solve(Input a, Input b);
[[nodiscard]] Tensor det(Input a);
// The lower triangular l with a = l l^T. It reads the lower triangle of `a`.
[[nodiscard]] Tensor cholesky(Input a);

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

}  // namespace braze::linalg
