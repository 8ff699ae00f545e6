// Scans share kernels with each other, and with the reductions along their axis.
#include "frontend/device/devices.h"
#include "frontend/trace/to_graph.h"
#include "runtime/compile/planning.h"
#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;

BRAZE_DEVICE_SUITE(FusedScans);

// The mean price along each of `paths` random walks, for three volatilities.
Tensors mean_prices(int64_t paths, int64_t steps, Device device) {
  const Tensor noise = Generator(1).normal({paths, steps}, f32, device);
  Tensors means;
  for (const double volatility : {0.01, 0.02, 0.03})
    means.push_back(mean(100 * exp(cumulative_sum(0.001 + volatility * noise, 1)), 1));
  return means;
}

TEST_P(FusedScans, RandomWalksStoreOnlyTheirMeans) {
  constexpr int64_t kPaths = 1 << 20;
  for (const char* target : {"sm_90", "cpu"}) {
    const Report report = explain(mean_prices(kPaths, 252, device()), target);
    EXPECT_EQ(report.kernel_count(), 1) << target;
    EXPECT_EQ(report.bytes_moved(), 3 * kPaths * 4) << target;
    EXPECT_THAT(report.text(), HasSubstr("1 thread each")) << target;
  }
  for (const int64_t steps : {36, 37, 38})
    EXPECT_THAT(mean_prices(1031, steps, device()), MatchesReference()) << steps;
}

TEST_P(FusedScans, RowsThatAreLoadedStayCoalesced) {
  const Tensor x = broadcast_to(input({1}), {1 << 17, 252}).eval();
  const Report report = explain({max(cumulative_sum(x, 1), {1})}, "sm_90");
  EXPECT_EQ(report.kernel_count(), 1);
  EXPECT_THAT(report.text(), HasSubstr("32 threads each"));
}

TEST_P(FusedScans, ScansOfScansAndTheirReductionsAreOneKernel) {
  for (const Shape& shape : {Shape{1, 700}, Shape{3, 2501}, Shape{67, 131}, Shape{301, 19}}) {
    for (const int axis : {0, 1}) {
      if (shape[axis] == 1) continue;
      const Tensor x = input(shape, i32);
      const Tensor speed = cumulative_sum(x, axis);
      const Tensor place = cumulative_sum(speed - 3, axis);
      const Tensors results = {argmax(place, axis), min(speed, {axis}) * 2 + sum(x, axis),
                               place - cumulative_prod(x | 1, axis)};
      EXPECT_EQ(explain(results, "sm_90").kernel_count(), 1) << shape << axis;
      EXPECT_THAT(results, MatchesReferenceInPlace()) << shape << axis;
    }
  }
}

TEST_P(FusedScans, AScanOfHalvesIsRoundedBeforeItIsReduced) {
  const Tensor result = max(cumulative_sum(input({5, 7, 45}, bf16), 1), {1});
  EXPECT_THAT(result, MatchesReference());
}

TEST_P(FusedScans, OneLongRowIsStillSharedByManyBlocks) {
  const Tensor result = max(cumulative_sum(input({300'001}, i32)));
  const Report report = explain({result}, "sm_90");
  EXPECT_EQ(report.kernel_count(), 2);
  EXPECT_THAT(report.text(), HasSubstr("decoupled look-back"));
  EXPECT_THAT(result, MatchesReference());
}

TEST_P(FusedScans, ASecondPassTakesAKernelOfItsOwn) {
  const Tensor totals = cumulative_sum(input({33, 70}, i32), 1);
  const Tensor result = totals - max(totals, 1, keepdims);
  EXPECT_EQ(explain({result}, "sm_90").kernel_count(), 2);
  EXPECT_THAT(result, MatchesReference());
}

BRAZE_DEVICE_SUITE(EqualScalars);

TEST_P(EqualScalars, ShareCostlyWorkOnlyWhileTheyAreEqual) {
  const Tensor x = input({1 << 12, 1 << 8});
  const auto walks = [&](double first, double second) {
    return Tensors{sum(cumulative_sum(first * x, 1), 1), mean(cumulative_sum(second * x, 1), 1)};
  };
  const auto scans = [](const Tensors& results) {
    const ir::Plan plan =
        *runtime::make_plan(frontend::to_graph(results).graph, {ir::cuda_target(90)});
    return std::ranges::count(plan.graph.nodes, ir::Op::kCumulativeSum, &ir::Node::op);
  };
  EXPECT_EQ(scans(walks(2, 2)), 1);
  EXPECT_EQ(scans(walks(2, 3)), 2);
  EXPECT_THAT(walks(2, 2), MatchesReferenceOnDevice());
  EXPECT_THAT(walks(2, 3), MatchesReferenceOnDevice());
}

TEST_P(EqualScalars, ThatVaryNeedOnlyOneMorePlan) {
  constexpr int kTerms = 4;
  const Tensor x = ones({1 << 20}, DType::f32, device()).eval();
  const int64_t plans = frontend::open(device()).stats().plans_made;
  // Each digit is a scalar. They are all equal at first, and then in every other pattern.
  for (int digits = 0; digits < 1 << 2 * kTerms; ++digits) {
    Tensor y = x;
    float expected = 1;
    for (int term = 0; term < kTerms; ++term) {
      const auto scale = static_cast<float>(2 + (digits >> 2 * term) % 4);
      y = y + y + scale * x;
      expected = 2 * expected + scale;
    }
    ASSERT_EQ(y.to_vector<float>().back(), expected) << digits;
  }
  EXPECT_EQ(frontend::open(device()).stats().plans_made - plans, 2);
}

}  // namespace
}  // namespace braze::test
