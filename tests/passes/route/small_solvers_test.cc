// The generated solvers, on the device and on each simulated GPU, against the identities that
// define their results.
#include <cstring>

#include "frontend/device/transfer.h"
#include "frontend/trace/to_graph.h"
#include "runtime/compile/planning.h"
#include "tests/support/errors.h"
#include "tests/support/product_checks.h"
#include "tests/support/simulator/simulator.h"
#include "tests/support/simulator/targets.h"

namespace braze::test {
namespace {

using enum DType;
using namespace linalg;

class SmallSolvers : public DeviceTest {
 protected:
  // Of a value that is not evaluated: its elements on each simulated GPU, and then on the device.
  Tensors everywhere(const Tensor& x) {
    Tensors results;
    const frontend::TracedGraph traced = frontend::to_graph({x.astype(f64)});
    std::vector<Bytes> parameters;
    for (const Tensor& each : traced.parameters) parameters.push_back(frontend::read_bytes(each));
    for (const ir::Target& target : simulated_targets()) {
      const ir::Plan plan = runtime::make_plan(traced.graph, {target}).value();
      if (on_gpu() || std::ranges::count(plan.steps, ir::Step::Kind::kLibrary, &ir::Step::kind) > 0)
        continue;
      const absl::StatusOr<Simulation> simulation = simulate(plan, parameters);
      EXPECT_TRUE(simulation.ok() && !simulation->faults[0]) << target.name << simulation.status();
      if (!simulation.ok()) continue;
      std::vector<double> values(x.size());
      std::memcpy(values.data(), simulation->outputs[0].data(), values.size() * sizeof(double));
      results.push_back(asarray(values, x.shape(), device()));
    }
    EXPECT_EQ(results.empty(), on_gpu());
    results.push_back(x.eval().astype(f64));
    return results;
  }

  // One matrix, a few of each kind of width, and so many that each gets one thread.
  template <class Check>
  void for_each_batch(int64_t largest, Check check) {
    for (const auto& [batch, order] : {std::pair<int64_t, int64_t>{1, 1},
                                       {1, 7},
                                       {19, 2},
                                       {9, 5},
                                       {3, 16},
                                       {2, 37},
                                       {1, 67},
                                       {2200, 3}}) {
      if (order > largest) continue;
      const DType dtype = order == 5 || order == 16 ? f64 : f32;
      SCOPED_TRACE(::testing::Message() << batch << " of order " << order);
      tolerance_ = few_roundings(dtype) * std::sqrt(order);
      // Its largest elements lie off the diagonal, so rows have to be exchanged.
      const Tensor large = roll(eye(order, dtype, device()), 1, 0) * 4 * std::sqrt(order);
      check((input({batch, order, order}, dtype) + large).eval());
    }
  }

  void expect_near(const Tensor& actual, const Tensor& expected) const {
    EXPECT_LT(relative_error(actual, expected.astype(f64)), tolerance_);
  }

 private:
  double tolerance_ = 0;
};
BRAZE_ON_EVERY_DEVICE(SmallSolvers);

TEST_P(SmallSolvers, Solve) {
  for_each_batch(128, [&](const Tensor& a) {
    const int64_t order = a.shape()[-1];
    for (const int64_t sides : {int64_t{1}, order == 3 ? 3 : int64_t{41}}) {
      const Tensor b = input({a.shape()[0], order, sides}, a.dtype());
      for (const Tensor& x : everywhere(solve(a, b))) expect_near(matmul(a, x), b);
      const Tensor upper = (triu(roll(a, -1, 1))).eval();
      for (const Tensor& x : everywhere(solve_triangular(upper, b, Triangle::upper)))
        expect_near(matmul(upper, x), b);
    }
  });
}

TEST_P(SmallSolvers, Factor) {
  for_each_batch(128, [&](const Tensor& a) {
    const Tensor gram = matmul(a, a.T()).eval();
    const Tensor lower_only = where(tril(ones_like(gram)) > 0, gram, NAN).eval();
    for (const Tensor& l : everywhere(cholesky(lower_only))) expect_near(matmul(l, l.T()), gram);
    const Tensor b = input({a.shape()[0], a.shape()[-1], 1}, a.dtype());
    for (const Tensor& x : everywhere(lu_solve(lu_factor(a), b))) expect_near(matmul(a, x), b);
  });
}

TEST_P(SmallSolvers, Eigh) {
  for_each_batch(16, [&](const Tensor& a) {
    const Tensor column = a[{ellipsis, slice(0, 1)}];
    for (const Tensor& symmetric : {(a + a.T()).eval(), (column * column.T()).eval()}) {
      const Eigh found = eigh(symmetric);
      for (const Tensor& both :
           everywhere(concat({found.eigenvectors, expand_dims(found.eigenvalues, 1)}, 1))) {
        const Tensor vectors = both[{slice(), slice(none, -1)}];
        const Tensor values = both[{slice(), slice(-1, none)}];
        expect_near(matmul(vectors * values, vectors.T()), symmetric);
        expect_near(matmul(vectors.T(), vectors),
                    broadcast_to(eye(a.shape()[-1], f64, device()), a.shape()));
        EXPECT_THAT(values.eval(), HasBitsOf(sort(values)));
      }
    }
  });
}

TEST_P(SmallSolvers, AnEigenvalueThatOverflowsLeavesTheOthersAlone) {
  const Tensor a = (ones({8, 3, 3}, f32, device()) * 2e38 + eye(3, f32, device()) * 1e38).eval();
  for (const Tensor& values : everywhere(eigvalsh(a))) {
    EXPECT_TRUE(allclose(values[{slice(), slice(0, 2)}], 1e38, 1e-5));
    EXPECT_TRUE(all(isinf(values[{slice(), 2}])).item<bool>());
  }
}

TEST_P(SmallSolvers, OneBadMatrixLeavesTheOthersAlone) {
  const Tensor identities = broadcast_to(eye(3, f32, device()), {20, 3, 3});
  Tensor a = identities;
  a.set({7, 2, 0}, INFINITY);
  const Tensor expected =
      where(arange(20, i32, device())[{slice(), newaxis, newaxis}] == 7, NAN, identities);
  for (const Tensor& result : {inv(a.eval()), eigh(a).eigenvectors}) {
    for (const Tensor& found : everywhere(result))
      EXPECT_THAT((found + 0).astype(f32), HasBitsOf(expected));
  }
  a.set(19, 0);
  EXPECT_REFUSED(inv(a).to_vector<float>(), "the matrix is singular");
  EXPECT_REFUSED(cholesky(a).to_vector<float>(), "not positive definite");
}

}  // namespace
}  // namespace braze::test
