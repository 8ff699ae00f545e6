// How the steps of real programs fuse: stencil loops, and the layers of a transformer.
#include <nlohmann/json.hpp>

#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using enum DType;

BRAZE_DEVICE_SUITE(Programs);

int kernels(const Tensor& tensor) { return explain({tensor}, "sm_90").kernel_count(); }

TEST_P(Programs, AStencilAndItsFourEdgesTakeTwoKernelsInEveryStep) {
  constexpr int kSteps = 12;
  const Slice in(1, -1);
  Tensor p = input({21, 21});
  for (int step = 0; step < kSteps; ++step) {
    p.set({in, in}, 0.25 * (p[{in, slice(2, none)}] + p[{in, slice(none, -2)}] +
                            p[{slice(2, none), in}] + p[{slice(none, -2), in}]));
    p.set({slice(), -1}, p[{slice(), -2}]);
    p.set(0, p[1]);
    p.set({slice(), 0}, p[{slice(), 1}]);
    p.set(-1, 0);
  }
  EXPECT_LE(kernels(p), 2 * kSteps);
  EXPECT_THAT(p, MatchesReferenceInPlace());
}

TEST_P(Programs, AnEdgeIsSetByTheKernelThatRewritesTheRest) {
  const Slice rest(1, none);
  Tensor x = input({300, 300});
  x.set(0, 7);
  x.set(rest, x[rest] * 2);
  EXPECT_EQ(kernels(x), 1);
  EXPECT_THAT(x, MatchesReferenceOnDevice());
}

TEST_P(Programs, AddingToAWindowTakesOneKernelAndNoCopy) {
  const auto expect_steps = [&](int steps, const std::function<void(Tensor&)>& change) {
    const Tensor first = input({300, 301}, i32);
    Tensor x = first * 3;
    change(x);
    const nlohmann::json report = nlohmann::json::parse(explain({x}, "sm_90").json());
    EXPECT_EQ(report["steps"].size(), 1 + steps);
    EXPECT_THAT(x, MatchesReferenceInPlace());
    x = first;  // held, so the change goes into a copy
    change(x);
    EXPECT_THAT(x, MatchesReference());
  };
  const Tensor y = input({301}, i32);
  const Slice odd(1, 200, 2);
  expect_steps(1, [&](Tensor& x) { x.at({14, 150}) += y[3]; });
  expect_steps(1, [&](Tensor& x) { x.at({slice(), 7}) *= y[slice(1, none)]; });
  expect_steps(1, [&](Tensor& x) { x.at({odd, slice(3, none)}) -= y[slice(3, none)]; });
  expect_steps(1, [&](Tensor& x) { x.set(slice(5, 90), x[slice(5, 90)] * x[slice(5, 90)] + y); });
  // These read elements that other threads write, so the value is stored first.
  expect_steps(2, [&](Tensor& x) { x.at(slice(5, 90)) += x[slice(4, 89)]; });
  expect_steps(2, [&](Tensor& x) { x.at(5) += flip(x[5], 0); });
  expect_steps(2, [&](Tensor& x) { x.at({odd, odd}) += x[{odd, odd}].T(); });
}

TEST_P(Programs, AChangeInPlaceIsNotReusedForAShiftedRead) {
  const Tensor first = input({300, 301}, i32);
  for (const int from : {5, 4, 6}) {
    Tensor x = first * 3;
    x.set(slice(5, 90), x[slice(from, from + 85)] + 1);
    EXPECT_THAT(x, MatchesReference()) << from;
  }
}

TEST_P(Programs, TheLayersOfASmallResidualStreamShareTheirKernels) {
  const auto source_length = [&](int layers) {
    Tensor x = input({1, 64});
    for (int i = 0; i < layers; ++i) x += matmul(nn::layer_norm(x), input({64, 64}));
    return explain({x}, "sm_90").source().size();
  };
  EXPECT_EQ(source_length(24), source_length(16));
}

TEST_P(Programs, ACacheIsWrittenInPlaceByTheEvaluationThatReadsIt) {
  Tensor cache = zeros({512, 512}, i32, device()).eval();
  const int64_t in_use = stats(device()).bytes_in_use;
  reset_peak_bytes(device());
  for (int row = 0; row < 4; ++row) {
    cache.set(row, 1);
    EXPECT_EQ(sum(cache).item<int>(), 512 * (row + 1));
    EXPECT_EQ(kernels(cache), 0);
  }
  EXPECT_LT(stats(device()).peak_bytes - in_use, 512 * 512);
}

TEST_P(Programs, SmallChangesOfTwoCachesShareAKernel) {
  const Tensor row = input({64}, i32);
  Tensor keys = input({1100, 64}, i32), values = input({1100, 64}, i32);
  keys.set(7, row * row);
  values.set(7, row + 1);
  EXPECT_EQ(explain({keys, values}, "sm_90").kernel_count(), 1);
  EXPECT_THAT((Tensors{keys, values}), MatchesReferenceInPlace());

  // Each reads the row that the other writes.
  keys = input({1100, 64}, i32), values = input({1100, 64}, i32);
  const Tensor old = flip(keys[7], 0) * 2;
  keys.set(7, flip(values[7], 0) + 1);
  values.set(7, old);
  EXPECT_THAT((Tensors{keys, values}), MatchesReferenceInPlace());
}

TEST_P(Programs, AttentionReadsItsHeadsFromAProductWithABias) {
  const Tensor packed = matmul(input({32, 32}, bf16), input({32, 96}, bf16)) + input({96}, bf16);
  const Tensor qkv = permute_dims(reshape(packed, {32, 3, 2, 16}), {1, 2, 0, 3});
  const Report report = explain({nn::attention(qkv[0], qkv[1], qkv[2])}, "sm_90");
  EXPECT_EQ(report.kernel_count(), 1);
  EXPECT_EQ(report.library_call_count(), 1);
}

}  // namespace
}  // namespace braze::test
