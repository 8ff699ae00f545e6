// Faults that users of other fusing compilers have met. The values are NumPy's.
#include <cmath>
#include <limits>
#include <numeric>

#include "frontend/trace/trace.h"
#include "tests/support/device_test.h"
#include "tests/support/errors.h"

namespace braze::test {
namespace {

using enum DType;

BRAZE_DEVICE_SUITE(Numbers);

TEST_P(Numbers, NaNPropagatesThroughExtremes) {
  const Tensor x = tensor<float>({2, 9, kNan, 4});
  EXPECT_THAT(max(x), HasValues<float>({kNan}));
  EXPECT_THAT(min(x), HasValues<float>({kNan}));
  EXPECT_THAT(maximum(x, 5), HasValues<float>({5, 9, kNan, 5}));
  EXPECT_THAT(minimum(5, x), HasValues<float>({2, 5, kNan, 4}));
}

TEST_P(Numbers, ArgmaxFindsTheFirstNaNElseTheFirstTie) {
  EXPECT_THAT(argmax(tensor<float>({1, kNan, 7, kNan})), HasValues<int64_t>({1}));
  EXPECT_THAT(argmin(tensor<float>({kNan, kNan})), HasValues<int64_t>({0}));
  EXPECT_THAT(argmax(tensor<float>({3, 8, 8})), HasValues<int64_t>({1}));
  EXPECT_THAT(argmax(tensor<float>({-1, -0.0, 0})), HasValues<int64_t>({1}));
  EXPECT_THAT(argmax(tensor<float>({-kInf, -kInf, -kInf})), HasValues<int64_t>({0}));
  EXPECT_THAT(argmax(tensor<float>({1, 9, 2, 3}, {2, 2}).T()), HasValues<int64_t>({2}));
}

TEST_P(Numbers, ZerosKeepTheirSigns) {
  const Tensor z = tensor<float>({-0.0, 0.0});
  EXPECT_THAT(1 / (z + 0.0), HasValues<float>({kInf, kInf}));
  EXPECT_THAT(1 / (z + -0.0), HasValues<float>({-kInf, kInf}));
  EXPECT_THAT(1 / (z * -0.0), HasValues<float>({kInf, -kInf}));
  EXPECT_THAT(0 - z, HasValues<float>({0.0, 0.0}));
  EXPECT_THAT(tensor<float>({kInf, 2}) * 0, HasValues<float>({kNan, 0}));
}

TEST_P(Numbers, DivisionFloorsAndNeverTraps) {
  const Tensor a = tensor<int32_t>({-9, 9, -9, 5, INT32_MIN});
  const Tensor b = tensor<int32_t>({4, -4, -4, 0, -1});
  EXPECT_THAT(floor_divide(a, b), HasValues<int32_t>({-3, -3, 2, 0, INT32_MIN}));
  EXPECT_THAT(a % b, HasValues<int32_t>({3, -3, -1, 0, 0}));
  EXPECT_THAT(floor_divide(tensor<int8_t>({125}), tensor<int8_t>({-30})), HasValues<int8_t>({-5}));
  EXPECT_THAT(floor_divide(tensor<double>({1, -1, 1}), tensor<double>({0.1, kInf, 0})),
              HasValues<double>({9, -1, kInf}));
}

TEST_P(Numbers, IntegerPowersAreExact) {
  EXPECT_THAT(pow(tensor<int32_t>({-7, 13, 0}), tensor<int32_t>({2, 8, 0})),
              HasValues<int32_t>({49, 815730721, 1}));
  EXPECT_THAT(pow(tensor<int64_t>({3}), 39), HasValues<int64_t>({4052555153018976267}));
  EXPECT_THAT(pow(tensor<float>({0.25}).astype(f16), tensor<float>({0.5}).astype(f16)),
              HasValues<float>({0.5}, f16));
}

TEST_P(Numbers, EveryHalfNodeRounds) {
  EXPECT_THAT(tensor<float>({1.0003, 2049, 70000}).astype(f16).astype(f32),
              HasValues<float>({1, 2048, kInf}));
  const Tensor y = tensor<float>({1, 5}).astype(f16) / 3;
  EXPECT_THAT(sum(y == max(y)), HasValues<int64_t>({1}));
}

TEST_P(Numbers, HalvesAccumulateInF32) {
  EXPECT_THAT(sum(ones({3000}, f16, device())), HasValues<float>({3000}, f16));
  EXPECT_THAT(mean(full({1000}, 100, f16, device())), HasValues<float>({100}, f16));
  EXPECT_THAT(cumulative_sum(ones({3000}, f16, device()))[-1], HasValues<float>({3000}, f16));
}

TEST_P(Numbers, ProductsAreNotContracted) {
  const Tensor a = tensor<float>({4097});
  const Tensor b = tensor<float>({4097});
  EXPECT_THAT(a * a - b * b, HasValues<float>({0}));
  const Tensor s = tensor<float>({3e10, 1e10}) * 0.3F;
  const Tensor e = exp(s - max(s));
  EXPECT_THAT(e / sum(e), HasValues<float>({1, 0}));
}

TEST_P(Numbers, ScalarsKeepEveryBit) {
  EXPECT_THAT(bitcast(tensor<float>({1}) * (1.0 / 3), u32), HasValues<uint32_t>({1051372203}));
  EXPECT_THAT(tensor<double>({1}) * (0.1 + 0.2), HasValues<double>({0.30000000000000004}));
  EXPECT_THAT(where(tensor<float>({1, -1}) > 0, -kInf, kNan), HasValues<float>({-kInf, kNan}));
}

TEST_P(Numbers, SubnormalsSurviveInKernelsAndOnTheHost) {
  EXPECT_THAT(tensor<float>({2e-38}) / 4, HasValues<float>({2e-38F / 4}));
  EXPECT_THAT(tensor<double>({4e-310}) * 2, HasValues<double>({4e-310 * 2}));
  const volatile float tiny = 2e-38F;
  EXPECT_EQ(std::fpclassify(tiny / 4), FP_SUBNORMAL);
}

TEST_P(Numbers, NewScalarsGiveNewResults) {
  const Tensor x = tensor<float>({-8, 2, 8});
  EXPECT_THAT(clip(x, -1.0, 1.0), HasValues<float>({-1, 1, 1}));
  EXPECT_THAT(clip(x, -3.0, 3.0), HasValues<float>({-3, 2, 3}));
  EXPECT_THAT(x * 2 + 2, HasValues<float>({-14, 6, 18}));
  EXPECT_THAT(x * 2 + 3, HasValues<float>({-13, 7, 19}));
  for (const double exponent : {2.0, 3.0, 0.0, -1.0, 0.5, 2.0}) {
    EXPECT_THAT(pow(x, exponent), MatchesReference()) << exponent;
  }
  EXPECT_THAT(pow(x, 1.0), HasBitsOf(x));
}

BRAZE_DEVICE_SUITE(Shapes);

TEST_P(Shapes, AReductionIsWrittenIntoAnotherRank) {
  const Tensor m = (tensor<int32_t>({1, 5, 2, 0, 1, 9}, {2, 3}) < 3).astype(i32);
  Tensor out = zeros({1, 3}, i64, device());
  out.set(ellipsis, sum(m, 0));
  EXPECT_EQ(out.shape(), Shape({1, 3}));
  EXPECT_THAT(out, HasValues<int64_t>({2, 1, 1}));
}

TEST_P(Shapes, StridesMayBeNegative) {
  const Tensor x = tensor<int32_t>({1, 2, 3, 4, 5, 6}, {2, 3});
  Tensor y = zeros({3}, i32, device());
  y.set(slice(none, none, -1), x[{0, slice(none, none, -1)}] * 3);
  EXPECT_THAT(y, HasValues<int32_t>({3, 6, 9}));
  const Tensor corners = x[{slice(none, none, -1), slice(none, none, -2)}];
  EXPECT_THAT(corners + 10, HasValues<int32_t>({16, 14, 13, 11}));
}

TEST_P(Shapes, ZeroDimensionalTensorsAreNotWeak) {
  const Tensor x = tensor<float>({6});
  EXPECT_THAT(x / tensor<int64_t>({4}, {}), HasValues<float>({1.5}));
  EXPECT_THAT(x / tensor<double>({4}, {}), HasValues<double>({1.5}));
  EXPECT_THAT(1.0 - x / (2.0 * 2.0), HasValues<float>({-0.5}));
  EXPECT_THAT(sum(tensor<float>({3}, {})), HasValues<float>({3}));
}

TEST_P(Shapes, AMisalignedSliceDoesNotReuseAWideKernel) {
  const Tensor x = arange(9, f32, device()).eval();
  EXPECT_THAT(x[slice(0, 8)] * 2, HasValues<float>({0, 2, 4, 6, 8, 10, 12, 14}));
  EXPECT_THAT(x[slice(1, 9)] * 2, HasValues<float>({2, 4, 6, 8, 10, 12, 14, 16}));
  const Tensor left = reshape(x, {3, 3})[{slice(), slice(0, 2)}];
  EXPECT_THAT(left + 1, HasValues<float>({1, 2, 4, 5, 7, 8}));

  const Tensor large = input({(1 << 20) + 1});
  EXPECT_THAT(large[slice(0, -1)] * 2, MatchesReferenceOnDevice());
  EXPECT_THAT(large[slice(1, none)] * 2, MatchesReferenceOnDevice());
}

TEST_P(Shapes, AnOuterAxisMayBeLongerThanAGridIsHigh) {
  const Tensor x = input({70000, 2, 3}, i16);
  EXPECT_THAT((Tensors{sum(x, 1), x.T() + 1, cumulative_sum(x, 2)}), MatchesReferenceOnDevice());
}

TEST_P(Shapes, RankGoesToSixteen) {
  const Tensor x = input(std::vector<int>(16, 2), i32);
  std::vector<int> reversed(16);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  EXPECT_THAT(sum(x + permute_dims(x, reversed), {0, 3, 4, 9, 15}), MatchesReference());
}

TEST_P(Shapes, EmptyTensorsFlowThroughEverything) {
  const Tensor x = input({3, 0});
  const Tensor y = input({3, 2});
  EXPECT_THAT((Tensors{exp(x), x.T(), sum(x, 0), sum(x, 1), prod(x), mean(x, 1), var(x, 1), all(x),
                       any(x), max(x, {0}), cumulative_sum(x, 1), concat({x, y, x, y}, 1),
                       roll(x, 1), pad(x, {{1, 1}}, 7), take(y, input({0}, i64))}),
              MatchesReference());
}

BRAZE_DEVICE_SUITE(RandomNumbers);

// The first of the known answers that come with Random123 is for a zero key and counter.
TEST_P(RandomNumbers, AreThePublishedPhiloxVectors) {
  const auto words = [&](uint64_t seed, uint64_t stream, int64_t count) {
    const auto key = frontend::scalar(seed, u64, {}, device());
    const auto high_counter = frontend::scalar(stream, u64, {}, device());
    return frontend::trace(ir::Op::kRandomBits, u32, {count}, {key, high_counter});
  };
  EXPECT_THAT(words(0, 0, 4),
              HasValues<uint32_t>({0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_THAT(words(0x299f31d0a4093822, 0x0370734413198a2e, 1027), MatchesReference());
}

TEST_P(RandomNumbers, HaveOneValueWhereverTheyAreUsed) {
  Generator generator(1);
  const Tensor r = generator.uniform({4}, f64, device());
  const Tensor y = r * ones({3, 1}, f64, device());
  EXPECT_THAT(all(y == y[0]), HasValues<bool>({true}));

  const Tensor n = generator.normal({37, 41}, f32, device());
  const Tensor k = generator.integers(-5, 1000, {37, 41}, i32, device());
  EXPECT_THAT((Tensors{n.T() + 1, sum(n * n, 1), k[{slice(1, none, 3), slice(none, none, -1)}],
                       max(k, {0}), take(k, input({9}, i32, 0, 37))}),
              MatchesReference());
}

}  // namespace
}  // namespace braze::test
