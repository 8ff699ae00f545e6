// Triangular systems, LU factors and least squares, at the sizes where their routes change.
#include <cmath>

#include "tests/frontend/transforms/checks.h"

namespace braze::test {
namespace {

using enum DType;
using linalg::Triangle;

class LinearSystems : public TransformTest {
 protected:
  Tensor dominant(const Shape& shape, DType dtype = f64) {
    return (input(shape, dtype, -1, 1) + shape[-1] * eye(shape[-1], dtype, device())).eval();
  }
};
BRAZE_ON_EVERY_DEVICE(LinearSystems);

TEST_P(LinearSystems, OnlyTheirTriangleIsRead) {
  for (const auto& [of_a, of_b] :
       std::vector<std::pair<Shape, Shape>>{{{37, 37}, {37, 1}},
                                            {{37, 37}, {3, 37, 5}},
                                            {{4, 9, 9}, {9, 2}},
                                            {{2, 260, 260}, {2, 260, 3}}}) {
    for (const auto& [dtype, tolerance] : {std::pair(f64, 1e-12), {f32, 1e-5}}) {
      const Tensor a = dominant(of_a, dtype);
      const Tensor b = input(of_b, dtype);
      const Tensor nans = full(of_a, NAN, dtype, device());
      const Tensor x = linalg::solve_triangular(tril(a) + triu(nans, 1), b, Triangle::lower);
      const Tensor y = linalg::solve_triangular(triu(a) + tril(nans, -1), b, Triangle::upper);
      const Tensor z = linalg::lu_solve(linalg::lu_factor(roll(a, 3, -2)), b);
      const Tensor expected = broadcast_to(b, x.shape());
      EXPECT_TRUE(are_close({matmul(tril(a), x), matmul(triu(a), y), matmul(roll(a, 3, -2), z)},
                            {expected, expected, expected}, tolerance))
          << of_a;
    }
  }
}

TEST_P(LinearSystems, AProgramReplaysThemAndIsSaved) {
  const auto f = OF_X(linalg::lu_solve(linalg::lu_factor(x[0]), x[1]), linalg::lstsq(x[0], x[1]));
  const Tensors x = {flip(dominant({40, 40}), 0).eval(), real({40})};
  const Program program = Program::deserialize(compile(f, x).serialize());
  const Tensor expected = linalg::solve(x[0], x[1]);
  for (int run = 0; run < 12; ++run) EXPECT_TRUE(are_close(program(x), {expected, expected}));
  const Program triangular =
      compile(OF_X(linalg::cholesky_solve(x[0], x[1])), {dominant({40, 40}), x[1]});
  const Tensors same = {dominant({40, 40}), x[1]};
  const Tensor first = triangular(same)[0];
  for (int run = 0; run < 24; ++run) eval(triangular(same));
  EXPECT_TRUE(are_close(triangular(same), {first}, 0));
}

TEST_P(LinearSystems, SingularAndNonFiniteMatrices) {
  Tensor a = dominant({2, 3, 3});
  a.set({1, slice(), 1}, 0).eval();
  const Tensor b = real({3});
  EXPECT_REFUSED(linalg::solve_triangular(a, b, Triangle::lower).to_vector<double>(),
                 "the matrix is singular");
  EXPECT_REFUSED(linalg::lu_solve(linalg::lu_factor(a), b).to_vector<double>(),
                 "the matrix is singular");
  const auto [sign, logarithm] = linalg::slogdet(a);
  EXPECT_THAT(sign.to_vector<double>(), ::testing::ElementsAre(1, 0));
  EXPECT_EQ(logarithm[1].item<double>(), -INFINITY);
  EXPECT_TRUE(are_close({linalg::lstsq(a, b)}, {matmul(linalg::pinv(a), b)}));
  a.set({1, 2, 1}, INFINITY).eval();
  // Substitution spreads an infinity only to the unknowns that depend on it.
  EXPECT_THAT(isfinite(linalg::solve_triangular(a[1] + eye(3, f64, device()), b, Triangle::lower))
                  .to_vector<bool>(),
              ::testing::ElementsAre(true, true, false));
  for (const Tensor& y : {linalg::lstsq(a, b), linalg::lu_factor(a).factors, linalg::pinv(a),
                          linalg::slogdet(a).sign}) {
    EXPECT_TRUE((all(isfinite(y[0])) && all(isnan(y[1]))).item<bool>());
  }
}

TEST_P(LinearSystems, AllHaveDerivativesAndMap) {
  const auto f =
      OF_X(linalg::lstsq(x[0], x[1]), linalg::pinv(x[0].T()), linalg::vector_norm(x[0], 1, {}, 3),
           linalg::matrix_norm(x[0], 2), linalg::cross(x[0], x[0][0] * x[0][1]));
  const Tensors x = {(real({5, 3}) + 3 * eye(5, 3, 0, f64, device())).eval(), real({5})};
  expect_derivatives(f, x);
  expect_vmap(f, x);
  expect_derivatives(OF_X(linalg::pinv(x[0])), {eye(3, f64, device()).eval()}, 2);
  const Tensor origin = zeros({3}, f64, device());
  EXPECT_TRUE(are_close(
      grad([](const Tensors& in) { return linalg::vector_norm(in[0]); }, {origin}), {origin}));
}

TEST_P(LinearSystems, BadArgumentsAreRefused) {
  const Tensor a = input({3, 3});
  EXPECT_REFUSED(linalg::solve_triangular(input({3, 4}), a, Triangle::lower),
                 "needs square matrices");
  EXPECT_REFUSED(linalg::lstsq(a, input({4})), "the wrong number of rows");
  EXPECT_REFUSED(linalg::lu_solve({a, a[0]}, a), "not factors and their pivots");
  EXPECT_REFUSED(linalg::matrix_norm(a, 3), "the order is 1, 2 or infinity");
  EXPECT_REFUSED(linalg::pinv(a, -1), "the tolerance cannot be -1");
  EXPECT_REFUSED(linalg::cross(a, input({2})), "needs three elements");
}

}  // namespace
}  // namespace braze::test
