// scan, associative_scan and dynamic slices.
#include "tests/support/errors.h"

namespace braze::test {
namespace {

using enum DType;

Scanned running_sum(const Tensors& state, const Tensors& slices) {
  const Tensor total = state[0] + slices[0];
  return {{total}, {total}};
}

BRAZE_DEVICE_SUITE(GeneralScans);

TEST_P(GeneralScans, ScanStacksAlongEachAxisInEitherDirection) {
  const Tensor x = input({37, 3, 41}, i64);
  for (const int axis : {0, 1, 2, -1}) {
    const Tensor first = zeros_like(sum(x, axis));
    const Scanned forward = scan(running_sum, {first}, {x}, axis);
    const Scanned backward = scan(running_sum, {first}, {x}, axis, Direction::backward);
    const Tensors all = {forward.state[0], forward.outputs[0], backward.outputs[0]};
    EXPECT_THAT(all, MatchesReference());
    EXPECT_THAT(all, HasBitsOf({sum(x, axis), cumulative_sum(x, axis),
                                flip(cumulative_sum(flip(x, axis), axis), axis)}));
  }
}

TEST_P(GeneralScans, ScanTakesNoStepOneStepAndNoState) {
  const Scanned none_taken =
      scan(running_sum, {tensor<int>({4, 5})}, {zeros({0, 2}, i32, device())});
  EXPECT_THAT(none_taken.state[0].to_vector<int>(), ::testing::ElementsAre(4, 5));
  EXPECT_EQ(none_taken.outputs[0].shape(), Shape({0, 2}));
  EXPECT_THAT(scan(running_sum, {tensor<int>({4, 5})}, {tensor<int>({1, 2}, {1, 2})}).outputs[0],
              HasValues<int>({5, 7}));
  const auto map = [](const Tensors&, const Tensors& in) {
    return Scanned{{}, {in[0] * in[1], sum(in[0])}};
  };
  const Tensors mapped =
      scan(map, {}, {tensor<int>({1, 2, 3, 4}, {2, 2}), tensor<int>({10, 100})}).outputs;
  EXPECT_THAT(mapped[0], HasValues<int>({10, 20, 300, 400}));
  EXPECT_THAT(mapped[1], HasValues<int64_t>({3, 7}));
}

TEST_P(GeneralScans, ARecurrentNetworkMayHoldProducts) {
  const Tensor w = input({16, 16}, f64, -0.2, 0.2);
  const Tensor inputs = input({30, 4, 16}, f64);
  const auto cell = [&](const Tensors& h, const Tensors& x) {
    const Tensor next = tanh(matmul(h[0], w) + x[0]);
    return Scanned{{next}, {next}};
  };
  Tensors expected = {zeros({4, 16}, f64, device())};
  for (int t = 0; t < 30; ++t)
    expected.push_back(cell({expected.back()}, {inputs[t]}).state[0].eval());
  const Tensor states = scan(cell, {expected[0]}, {inputs}).outputs[0];
  EXPECT_LT(max(abs(states - stack(expected)[slice(1, none)])).item<double>(), 1e-14);
}

TEST_P(GeneralScans, ScanRefusesWhatDoesNotFit) {
  const Tensor x = input({3, 2});
  EXPECT_REFUSED(scan(running_sum, {x[0]}, {}), "at least one sequence");
  EXPECT_REFUSED(scan(running_sum, {x[0]}, {x, x.T()}), "differ in length along axis 0");
  EXPECT_REFUSED(scan(running_sum, {x[0]}, {x}, 2), "axis 2");
  const auto total = [](const Tensors&, const Tensors& in) { return Scanned{{}, {sum(in[0])}}; };
  EXPECT_REFUSED(scan(total, {}, {x}, 1), "the output f32[] cannot be stacked along axis 1");
}

// Composing affine maps does not commute, and integers that wrap are exact in any grouping.
TEST_P(GeneralScans, AssociativeScanKeepsTheOrderAtEveryLength) {
  const auto compose = [](const Tensors& earlier, const Tensors& later) {
    return Tensors{earlier[0] * later[0], earlier[1] * later[0] + later[1]};
  };
  for (const int64_t length : {0, 1, 2, 127, 131, 640, 9973}) {
    const Tensor a = (input({2, length}, u32) | 1).eval();
    const Tensor b = input({2, length}, u32);
    const std::vector<uint32_t> factors = a.to_vector<uint32_t>();
    std::vector<uint32_t> expected = b.to_vector<uint32_t>();
    for (int64_t i = 0; i < 2 * length; ++i) {
      if (i % length > 0) expected[i] += expected[i - 1] * factors[i];
    }
    EXPECT_EQ(associative_scan(compose, {a, b}, -1)[1].to_vector<uint32_t>(), expected) << length;
    EXPECT_EQ(associative_scan(compose, {a.T(), b.T()})[1].T().to_vector<uint32_t>(), expected)
        << length;
  }
  EXPECT_THAT(associative_scan(compose, {input({300}, i32), input({300}, i32)}),
              MatchesReference());
}

TEST_P(GeneralScans, AssociativeScanTakesMatricesAndRefusesOtherShapes) {
  const auto multiply = [](const Tensors& a, const Tensors& b) {
    return Tensors{matmul(a[0], b[0])};
  };
  const Tensor steps = broadcast_to(tensor<double>({1, 1, 0, 1}, {2, 2}), {200, 2, 2});
  EXPECT_THAT((associative_scan(multiply, {steps})[0][{slice(), 0, 1}]),
              HasBitsOf(arange(200, f64, device()) + 1));
  const auto total = [](const Tensors& a, const Tensors&) { return Tensors{sum(a[0])}; };
  EXPECT_REFUSED(associative_scan(total, {steps}), "associative_scan: the operation returns f64[]");
}

TEST_P(GeneralScans, DynamicSlicesAreTheStaticOnes) {
  const Tensor x = input({4, 9});
  const Tensor values = input({4, 3});
  for (const int start : {0, 2, 6, -3, -9}) {
    const Tensor at = tensor<int>({start})[0];
    const Slice window = slice((start + 9) % 9, (start + 9) % 9 + 3);
    const Tensors both = {dynamic_slice(x, at, 3, 1), dynamic_update_slice(x, values, at, -1)};
    EXPECT_THAT(both, MatchesReference());
    Tensor updated = x;
    EXPECT_THAT(both, HasBitsOf({x[{slice(), window}], updated.set({slice(), window}, values)}));
  }
  EXPECT_THAT(dynamic_slice(x, tensor<uint8_t>({3}), 1), HasBitsOf(x[slice(3, 4)]));
}

TEST_P(GeneralScans, AWindowThatLeavesTheTensorIsOutOfRange) {
  const Tensor x = input({9});
  for (const int64_t start : {int64_t{7}, int64_t{-1}, int64_t{-10}, INT64_MAX, INT64_MIN}) {
    const Tensor at = tensor<int64_t>({start});
    EXPECT_REFUSED(dynamic_slice(x, at, 3).to_vector<float>(),
                   "dynamic_slice: an index is out of range");
    EXPECT_REFUSED(dynamic_update_slice(x, x[slice(0, 3)], at).to_vector<float>(), "out of range");
  }
  EXPECT_REFUSED(dynamic_slice(x, tensor<uint64_t>({UINT64_MAX - 4}), 3).to_vector<float>(),
                 "out of range");
  EXPECT_REFUSED(dynamic_slice(x, tensor<int>({0}), 10),
                 "a window of 10 does not fit axis 0 of f32[9]");
  EXPECT_REFUSED(dynamic_slice(x, x[0], 1), "the start must be one integer");
  EXPECT_REFUSED(dynamic_update_slice(x, x[0], tensor<int>({0})), "do not have the rank");
}

}  // namespace
}  // namespace braze::test
