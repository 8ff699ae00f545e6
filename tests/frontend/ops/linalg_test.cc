// The solvers, judged by known values and by the identities that define their results.
#include <cmath>

#include <algorithm>
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using namespace linalg;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

class Linalg : public DeviceTest {
 protected:
  // One matrix, a batch, and a batch too large for the routines that take many small ones.
  template <class Check>
  void for_each_square(Check check) {
    for (const DType dtype : {f32, f64}) {
      for (const Shape& shape :
           {Shape{1, 1}, Shape{20, 20}, Shape{2, 3, 5, 5}, Shape{2, 260, 260}}) {
        SCOPED_TRACE(::testing::Message() << dtype << shape);
        const double n = static_cast<double>(shape[-1]);
        check((input(shape, dtype) + identity(shape, dtype) * 4 * std::sqrt(n)).eval());
      }
    }
  }
  template <class Check>
  void for_each_rectangle(Check check) {
    for (const DType dtype : {f32, f64}) {
      for (const Shape& shape :
           {Shape{40, 7}, Shape{2, 3, 4, 6}, Shape{3, 5, 5}, Shape{2, 6, 1}, Shape{2, 70, 3}}) {
        SCOPED_TRACE(::testing::Message() << dtype << shape);
        check(input(shape, dtype));
      }
      for (const double scale : {1e-15, 1e15}) check(input({3, 4, 3}, dtype, -scale, scale));
      check(ones({2, 4, 3}, dtype, device()));  // of rank 1
    }
  }

  static Tensor identity(const Shape& shape, DType dtype) {
    return broadcast_to(eye(shape[-1], dtype, device()), shape);
  }
  // A factorisation's error grows slowly with the size.
  static void expect_near(const Tensor& actual, const Tensor& expected) {
    EXPECT_EQ(actual.dtype(), expected.dtype());
    const double size = std::sqrt(static_cast<double>(expected.shape()[-1]));
    EXPECT_LT(relative_error(actual, expected), few_roundings(expected.dtype()) * size);
  }
  static void expect_orthonormal_columns(const Tensor& q) {
    const Tensor gram = matmul(q.T(), q);
    expect_near(gram, identity(gram.shape(), q.dtype()));
  }
  static Tensor scale_columns(const Tensor& m, const Tensor& scales) {
    return m * scales[{ellipsis, newaxis, slice()}];
  }
};
BRAZE_ON_EVERY_DEVICE(Linalg);

void expect_values(const Tensor& x, const std::vector<double>& values) {
  EXPECT_THAT(x.to_vector<double>(), Pointwise(DoubleNear(1e-5), values));
}

TEST_P(Linalg, SmallMatricesHaveTheirKnownValues) {
  const Tensor a = tensor<int>({1, 2, 3, 4}, {2, 2});
  EXPECT_EQ(inv(a).dtype(), f32);
  expect_values(inv(a), {-2, 1, 1.5, -0.5});
  expect_values(det(a), {-2});
  expect_values(solve(a, tensor<int>({5, 6})), {-4, 4.5});
  expect_values(svd(a).s, {5.4649857, 0.3659662});
  expect_values(abs(qr(a).r), {3.1622777, 4.4271887, 0, 0.6324555});
  // Only the lower triangle counts.
  expect_values(cholesky(tensor<float>({4, 99, 2, 10}, {2, 2})), {2, 0, 1, 3});
  expect_values(eigh(tensor<float>({2, 99, 1, 2}, {2, 2})).eigenvalues, {1, 3});
  EXPECT_EQ(inv(a.astype(bf16)).dtype(), bf16);
  expect_values(inv(a.astype(bf16)), {-2, 1, 1.5, -0.5});
}

TEST_P(Linalg, InvAndSolveUndoAProduct) {
  for_each_square([&](const Tensor& a) {
    expect_near(matmul(a, inv(a)), identity(a.shape(), a.dtype()));
    const Tensor b = input({a.shape()[-1], 3}, a.dtype());
    const Tensor back = matmul(a, solve(a, b));
    expect_near(back, broadcast_to(b, back.shape()));
  });
  const Tensor a = tensor<float>({2, 0, 1, 4}, {2, 2});
  expect_values(solve(a, tensor<float>({2, 5, 4, 2}, {2, 2, 1})), {1, 1, 2, 0});
  expect_values(solve(a, a), {1, 0, 0, 1});
}

TEST_P(Linalg, DeterminantsHaveSignsAndSurviveLargePartialProducts) {
  expect_values(det(tensor<float>({0, 1, 1, 0, 1, 2, 2, 4, 3, 1, 1, 2}, {3, 2, 2})), {-1, 0, 5});
  expect_values(det(tensor<float>({1, 2, 2, 4}, {2, 2})), {0});
  expect_values(det(eye(4, f32, device()) * tensor<float>({1e30, 1e30, 1e-30, 1e-30})), {1});
}

TEST_P(Linalg, CholeskyAndEighFactorSymmetricMatrices) {
  for_each_square([](const Tensor& x) {
    const Tensor a = matmul(x, x.T()).eval();
    const Tensor l = cholesky(a).eval();
    expect_near(matmul(l, l.T()), a);
    EXPECT_THAT(l, HasBitsOf(tril(l)));
    const auto [values, vectors] = eigh(a);
    eval({values, vectors});
    expect_near(matmul(scale_columns(vectors, values), vectors.T()), a);
    expect_orthonormal_columns(vectors);
    EXPECT_TRUE(all(diff(values) >= 0).item<bool>());
  });
}

TEST_P(Linalg, QrAndSvdFactorAnyMatrix) {
  for_each_rectangle([](const Tensor& a) {
    const auto [q, r] = qr(a);
    expect_near(matmul(q, r), a);
    expect_orthonormal_columns(q);
    EXPECT_THAT(r, HasBitsOf(triu(r)));
    const auto [u, s, vh] = svd(a);
    eval({u, s, vh});
    expect_near(matmul(scale_columns(u, s), vh), a);
    expect_orthonormal_columns(u);
    expect_orthonormal_columns(vh.T());
    EXPECT_TRUE(all(diff(s) <= 0).item<bool>());
  });
}

TEST_P(Linalg, QrFactorsTallMatricesInBlocksOfColumns) {
  for (const DType dtype : {DType::f64, DType::c128}) {
    for (const int64_t columns : {1, 32, 70}) {
      const Tensor a = input({2, 1100, columns}, dtype);
      const auto [q, r] = qr(a);
      EXPECT_TRUE(allclose(matmul(q, r), a, 0, 1e-12)) << a.shape();
      EXPECT_TRUE(allclose(matmul(conj(q).T(), q), eye(columns, dtype, device()), 0, 1e-13));
    }
  }
}

TEST_P(Linalg, OneMatrixIsFactoredOnceForAllBatches) {
  const Tensor a = (input({1, 30, 30}) + 40 * eye(30, DType::f32, device())).eval();
  const Tensor b = input({5, 10, 30, 2});
  const Tensor x = linalg::solve(a, b);
  EXPECT_LT(explain({x}).bytes_moved(), 50 * 30 * 30 * 4);
  EXPECT_TRUE(allclose(matmul(a, x), b, 0, 1e-4));
}

TEST_P(Linalg, ThereMayBeManyMatrices) {
  const Shape shape = {70000, 2, 2};
  const Tensor x = input(shape, f32, -0.4, 0.4);
  const Tensor a = (identity(shape, f32) + matmul(x, x.T())).eval();
  expect_near(matmul(a, inv(a)), identity(shape, f32));
  const Tensor l = cholesky(a);
  expect_near(matmul(l, l.T()), a);
  EXPECT_LT(relative_error(det(a), prod(eigh(a).eigenvalues, -1)), few_roundings(f32));
}

TEST_P(Linalg, OperandsThatAreStillHeldKeepTheirValues) {
  const Tensor a = tensor<float>({4, 2, 2, 10}, {2, 2});
  const Tensor b = tensor<float>({6, 12});
  eval({cholesky(a.T()), solve(a, b), det(a), qr(a.T()).q, svd(a.T()).s, eigh(a.T()).eigenvalues});
  EXPECT_THAT(a.to_vector<float>(), ElementsAre(4, 2, 2, 10));
  EXPECT_THAT(b.to_vector<float>(), ElementsAre(6, 12));
}

TEST_P(Linalg, EmptyMatricesAndBatchesWork) {
  expect_values(det(input({2, 0, 0})), {1, 1});
  for (const Shape& shape : {Shape{0, 0}, Shape{0, 3, 3}}) {
    const Tensor a = input(shape);
    for (const Tensor& y : {inv(a), cholesky(a), qr(a).q, svd(a).u, eigh(a).eigenvectors}) {
      EXPECT_EQ(y.eval().shape(), shape);
    }
  }
  EXPECT_EQ(qr(input({3, 0})).q.eval().shape(), Shape({3, 0}));
  EXPECT_EQ(solve(eye(3, f32, device()), input({3, 0})).eval().shape(), Shape({3, 0}));
}

TEST_P(Linalg, ASingularOrIndefiniteMatrixFailsOnlyWhatDependsOnIt) {
  const Tensor batch = tensor<float>({2, 0, 0, 2, 1, 2, 2, 4}, {2, 2, 2});
  const auto reading = [](const Tensor& x) { return [x] { (void)x.to_vector<float>(); }; };
  for (const Tensor& a : {batch, batch[1]}) {
    const Tensor bad = inv(a) + 1;
    const Tensor good = inv(batch[0]);
    eval({bad, good});
    EXPECT_THAT(reading(bad), ThrowsError("inv: the matrix is singular"));
    EXPECT_THAT(reading(bad * 2), ThrowsError("linalg_test.cc:"));
    expect_values(good, {0.5, 0, 0, 0.5});
    EXPECT_THAT(reading(solve(a, input({2}))), ThrowsError("solve: the matrix is singular"));
    EXPECT_THAT(reading(cholesky(a)), ThrowsError("cholesky: the matrix is not positive definite"));
  }
}

TEST_P(Linalg, MistakesAreNamed) {
  const Tensor a = input({2, 3, 3});
  EXPECT_THAT([&] { (void)inv(input({2, 3})); },
              ThrowsError("inv: needs square matrices, not f32[2,3]"));
  EXPECT_THAT([&] { (void)qr(input({3})); }, ThrowsError("qr: needs a matrix or a batch"));
  EXPECT_THAT([&] { (void)solve(a, input({4})); }, ThrowsError("the wrong number of rows"));
  EXPECT_THAT([&] { (void)solve(a, input({5, 3, 1})); }, ThrowsError("do not broadcast"));
}

BRAZE_DEVICE_SUITE(NonFiniteMatrices);

// The sides take each of a GPU's routines, alone and in a batch.
TEST_P(NonFiniteMatrices, GiveNaNAndSpareTheRestOfTheirBatch) {
  const auto solve_all = [](const Tensor& a) -> Tensors {
    const auto [u, s, vh] = linalg::svd(a);
    const auto [values, vectors] = linalg::eigh(a);
    const auto [q, r] = linalg::qr(a);
    const Tensor last = a.ndim() == 2 ? a[0] : a[{0, 0}];
    return {linalg::det(a),
            linalg::inv(a),
            linalg::solve(a, ones_like(last)),
            linalg::cholesky(a)[{ellipsis, 0}],
            u,
            s,
            vh,
            values,
            vectors,
            q,
            r[{ellipsis, -1}]};
  };
  for (const int side : {2, 40, 260}) {
    const DType dtype = side == 40 ? DType::f32 : DType::f64;
    const Tensor sound = (eye(side, dtype, device()) * 1.25).eval();
    for (const double bad : {std::nan(""), HUGE_VAL}) {
      Tensor spoilt = sound;
      spoilt.set({1, 0}, bad).eval();
      for (const Tensor& result : solve_all(spoilt)) {
        EXPECT_THAT(result.to_vector<double>(), ::testing::Each(::testing::IsNan()))
            << side << " " << bad;
      }
      for (const Tensor& result : solve_all(stack({sound, spoilt}).eval())) {
        const std::vector<double> values = result.to_vector<double>();
        const auto middle = values.begin() + std::ssize(values) / 2;
        EXPECT_TRUE(std::all_of(values.begin(), middle, [](double x) { return std::isfinite(x); }))
            << side;
        EXPECT_TRUE(std::all_of(middle, values.end(), [](double x) { return std::isnan(x); }))
            << side;
      }
    }
  }
}

TEST_P(NonFiniteMatrices, AreNotNoticedInATriangleThatIsNotRead) {
  const Tensor a = tensor<double>({4, std::nan(""), 0, 9}, {2, 2});
  EXPECT_THAT(linalg::eigh(a).eigenvalues.to_vector<double>(), ::testing::ElementsAre(4, 9));
  EXPECT_THAT(linalg::cholesky(a).to_vector<double>(), ::testing::ElementsAre(2, 0, 0, 3));
}

BRAZE_DEVICE_SUITE(LargeBatches);

TEST_P(LargeBatches, OfEighTakeABoundedWorkspace) {
  const Tensor a = input({32768, 3, 3});
  reset_peak_bytes(device());
  const int64_t before = stats(device()).bytes_in_use;
  const Tensor values = linalg::eigh(a).eigenvalues.eval();
  EXPECT_LT(stats(device()).peak_bytes - before, 300 << 20);
  EXPECT_TRUE(allclose(sum(values, -1),
                       a[{slice(), 0, 0}] + a[{slice(), 1, 1}] + a[{slice(), 2, 2}], 1e-4, 1e-4));
}

// A batch of small ones takes Jacobi's method on a GPU.
TEST_P(LargeBatches, OfSvdConvergeOnHardMatrices) {
  const Tensor steps = arange(32, DType::f32, device());
  const Tensor column = input({32, 1});
  const Tensor random = input({32, 32});
  const Tensor a = stack({1 / (steps + steps[{slice(), newaxis}] + 1), matmul(column, column.T()),
                          zeros_like(random), ones_like(random), random * pow(0.1, steps),
                          random * 1e-30, random * 1e30, triu(ones_like(random))})
                       .eval();
  const auto [u, s, vh] = linalg::svd(a);
  const Tensor errors = max(abs(matmul(u * s[{slice(), newaxis}], vh) - a), {1, 2});
  EXPECT_THAT((errors <= 1e-4 * max(abs(a), {1, 2})).to_vector<int>(), ::testing::Each(1));
}

}  // namespace
}  // namespace braze::test
