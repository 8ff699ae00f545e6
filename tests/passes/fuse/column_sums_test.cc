// A kernel that reduces along rows also sums columns, and so reads its matrix once.
#include "braze/transforms.h"
#include "frontend/trace/to_graph.h"
#include "runtime/compile/planning.h"
#include "tests/support/product_checks.h"
#include "tests/support/simulator/targets.h"

namespace braze::test {
namespace {

using enum DType;

class ColumnSums : public DeviceTest {
 protected:
  // A real GPU takes this route only for more rows than the simulator has time for.
  [[nodiscard]] int64_t rows(int64_t few) const {
    return device() == Device::cpu() ? few : 70 * few + 1;
  }

  [[nodiscard]] ir::Plan plan_of(const Tensors& results) const {
    const ir::Target target = device() == Device::cpu() ? two_sm_target() : ir::cuda_target(90);
    return runtime::make_plan(frontend::to_graph(results).graph, {target}).value();
  }

  // How many kernels sum columns beside rows, and how many read something as large as `matrix`.
  [[nodiscard]] std::pair<int, int> passes(const Tensors& results, const Tensor& matrix) const {
    const ir::Plan plan = plan_of(results);
    std::pair<int, int> counts;
    for (const ir::Step& step : plan.steps) {
      counts.first += !step.parts.empty() && step.parts[0].group.sums_columns();
      counts.second += std::ranges::any_of(
          step.inputs, [&](ir::NodeId id) { return plan.graph[id].type.size() >= matrix.size(); });
    }
    return counts;
  }

  // The first input is the matrix. The reference would be slow at a GPU's sizes, so there the CPU
  // stands in for it.
  void expect_passes(int count, const std::function<Tensors(const Tensors&)>& f, Tensors in) const {
    SCOPED_TRACE(in[0].shape());
    const Tensors results = f(in);
    EXPECT_EQ(passes(results, in[0]), std::pair(1, count));
    if (device() == Device::cpu()) {
      EXPECT_THAT(results, MatchesReference());
      return;
    }
    eval(results);
    for (Tensor& x : in) x = x.to(Device::cpu());
    const Tensors expected = f(in);
    for (size_t i = 0; i < results.size(); ++i)
      EXPECT_LE(relative_error(results[i], expected[i]),
                in[0].dtype() == i32 ? 0 : few_roundings(in[0].dtype()));
  }
};
BRAZE_ON_EVERY_DEVICE(ColumnSums);

TEST_P(ColumnSums, AProductWithAMatrixAndThenWithItsTranspose) {
  const auto f = [](const Tensors& in) { return Tensors{matmul(in[0].T(), matmul(in[0], in[1]))}; };
  for (const auto& [count, columns, dtype] :
       {std::tuple(35, 9002, f32), {33, 15'001, f64}, {511, 260, f32}, {11001, 12, i32}})
    expect_passes(1, f, {input({rows(count), columns}, dtype), input({columns}, dtype)});
}

TEST_P(ColumnSums, IndependentReductionsInEitherOrder) {
  const auto f = [](const Tensors& in) {
    return Tensors{mean(in[0], 0), max(in[0], {1}), sum(in[0] * in[0], 0)};
  };
  expect_passes(1, f, {input({rows(260), 517})});
}

TEST_P(ColumnSums, TheBackwardPassOfANorm) {
  const auto f = [](const Tensors& in) {
    const auto loss = [&](const Tensors& at) {
      return sum(nn::layer_norm(at[0], at[1], at[2]) * in[3]);
    };
    return grad(loss, {in[0], in[1], in[2]});
  };
  expect_passes(1, f,
                {input({rows(175), 768}), input({768}), input({768}), input({rows(175), 768})});
}

TEST_P(ColumnSums, AReaderOfTheSumsWaitsForThem) {
  const auto f = [](const Tensors& in) {
    return Tensors{sum(in[0] * sum(in[0] * sum(in[0], 1, keepdims), 0), 1)};
  };
  expect_passes(2, f, {input({rows(370), 370})});
}

TEST_P(ColumnSums, WorkOnTheSumsJoinsTheirSecondLaunch) {
  const auto f = [](const Tensors& in) {
    const Tensor early = tanh(mean(in[0], 0));
    const Tensor errors = nn::sigmoid(matmul(in[0], in[1])) - 0.5;
    return Tensors{in[1] - 0.01 * matmul(errors, in[0]) + early, errors};
  };
  const Tensors in = {input({rows(370), 370}), input({370}, f32, -0.1, 0.1)};
  EXPECT_EQ(plan_of(f(in)).steps.size(), 1);
  expect_passes(1, f, in);
}

TEST_P(ColumnSums, ATransposedMatrixKeepsItsOwnKernels) {
  const Tensor a = input({370, rows(370)}).T();
  EXPECT_EQ(passes({sum(a, 0), sum(a, 1)}, a).first, 0);
}

}  // namespace
}  // namespace braze::test
