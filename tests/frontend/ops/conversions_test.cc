// No hidden conversion to a narrow float decides an answer.
#include <cmath>
#include <limits>

#include "tests/support/errors.h"

namespace braze::test {
namespace {

using enum DType;

using ::testing::ElementsAre;

BRAZE_DEVICE_SUITE(Conversions);

TEST_P(Conversions, TheSpreadOfLargeIntegersIsThatOfTheirDifferences) {
  for (const DType dtype : {i32, u32, i64, u64}) {
    const int64_t start = iinfo(dtype).bits == 32 ? 1'700'000'000 : 1'700'000'000'000'000'000;
    const Tensor x = tensor<int64_t>({start + 10, start, start + 20, start + 30}).astype(dtype);
    EXPECT_THAT(var(x), HasValues<float>({125})) << dtype;
    EXPECT_THAT(stddev(reshape(x, {2, 2}), 1), HasValues<float>({5, 5})) << dtype;
  }
  EXPECT_EQ(var(tensor<int64_t>({INT64_MIN, INT64_MAX})).item<float>(), 0x1p126F);
  EXPECT_THAT(mean(tensor<int>({(1 << 24) + 1, -(1 << 24)})), HasValues<float>({0.5}));
  EXPECT_THAT(
      nn::layer_norm(tensor<int>({1'700'000'000, 1'700'000'010}), 1, 0, 0).to_vector<float>(),
      ElementsAre(-1, 1));
}

TEST_P(Conversions, IntegersCompareExactlyWithEveryScalar) {
  const auto check = [](const Tensor& x, const std::vector<long double>& values, auto number) {
    const long double exact = number;
    const Tensor all = stack({x<number, x <= number, x> number, x >= number, x == number,
                              x != number, number < x, number >= x},
                             1);
    std::vector<int> expected;
    for (const long double v : values) {
      expected.insert(expected.end(), {(v < exact), (v <= exact), (v > exact), (v >= exact),
                                       (v == exact), (v != exact), (exact < v), (exact >= v)});
    }
    const ScopedOption unfused(Fuse::no);  // which needs few kernels
    EXPECT_EQ(all.to_vector<int>(), expected) << x.dtype() << " with " << number;
  };
  const auto check_all = [&](const Tensor& x, const std::vector<long double>& values) {
    for (const double number : {-1e300, -0x1p63, -0.5, 0.0, 1.0, 254.5, 255.0, 16777217.0, 0x1p63,
                                0x1p64, double{kInf}, double{kNan}}) {
      check(x, values, number);
    }
    for (const int64_t number : {INT64_MIN, -1L, 0L, 256L, INT64_MAX}) check(x, values, number);
    check(x, values, UINT64_MAX);
  };
  check_all(tensor({false, true}), {0, 1});
  check_all(tensor<uint8_t>({0, 254, 255}), {0, 254, 255});
  check_all(tensor<int64_t>({INT64_MIN, -1, 16777216, 16777217, INT64_MAX}),
            {INT64_MIN, -1, 16777216, 16777217, INT64_MAX});
  check_all(tensor<uint64_t>({0, 1UL << 63, UINT64_MAX}), {0, 1UL << 63, UINT64_MAX});
}

TEST_P(Conversions, IntegersAreNotRoundedToMeetAFloatTensor) {
  const Tensor times = tensor<int>({16777216, 16777217, 16777218});
  const Tensor limit = tensor<float>({16777216});
  EXPECT_THAT(times == limit, HasValues<bool>({true, false, false}));
  EXPECT_THAT(tensor<int16_t>({2048, 2049}) > tensor<float>({2048}).astype(f16),
              HasValues<bool>({false, true}));
  EXPECT_THAT(isin(times, limit), HasValues<bool>({true, false, false}));
  EXPECT_THAT(searchsorted(limit, 16777217), HasValues<int64_t>({1}));
  EXPECT_THAT(isin(16777217.0, times), HasValues<bool>({true}));
  EXPECT_THAT(searchsorted(times, limit, Side::right), HasValues<int64_t>({1}));
  EXPECT_THAT(searchsorted(times, 16777217.5), HasValues<int64_t>({2}));
  EXPECT_THAT(searchsorted(times, kNan, Side::right), HasValues<int64_t>({3}));
  EXPECT_THAT(searchsorted(tensor<uint8_t>({0, 255}), 300), HasValues<int64_t>({2}));
  EXPECT_THAT(isclose(times, 16777217.0, 0, 0.5), HasValues<bool>({false, true, false}));
  EXPECT_THAT(times - limit, HasValues<float>({0, 1, 2}));
  EXPECT_THAT(times % 2.0, HasValues<float>({0, 1, 0}));
  EXPECT_THAT(tensor<int>({100000}) / tensor<float>({100}).astype(f16),
              HasValues<float>({1000}, f16));
  EXPECT_NEAR(sin(tensor<int>({1'700'000'001})).item<double>(), std::sin(1'700'000'001.0), 1e-6);
}

TEST_P(Conversions, AScalarMayLieOutsideTheRangeOfItsTensor) {
  const Tensor h = tensor<float>({1024, 0, kInf}).astype(f16).eval();
  EXPECT_THAT(h / 65536.0, HasValues<float>({0x1p-6, 0, kInf}, f16));
  EXPECT_THAT(h * 65536, HasValues<float>({kInf, 0, kInf}, f16));
  EXPECT_THAT(h * 0x1p-30, HasValues<float>({0x1p-20, 0, kInf}, f16));
  EXPECT_THAT(h == 70000, HasValues<bool>({false, false, false}));
  EXPECT_THAT(h >= 1e-9, HasValues<bool>({true, false, true}));
  EXPECT_THAT(tensor<float>({0x1p100F, 0}) * 0x1p-200, HasValues<float>({0x1p-100F, 0}));
  EXPECT_THAT(tensor<float>({kInf, 1}) > 1e300, HasValues<bool>({true, false}));
  EXPECT_THAT(tensor<float>({0.1F}) == 0.1, HasValues<bool>({true}));
  EXPECT_THAT(clip(tensor<uint8_t>({0, 255}), -1, 300).to_vector<int>(), ElementsAre(0, 255));
}

TEST_P(Conversions, WeightedCountsAccumulateWidely) {
  const Tensor bins = zeros({1 << 20}, i32, device());
  EXPECT_EQ(bincount(bins, full({1 << 20}, 0.1, f32, device())).item<float>(), 0.1F * (1 << 20));
  EXPECT_THAT(bincount(bins, full({1 << 20}, 0x1p-10, bf16, device())),
              HasBitsOf(full({1}, 1024, bf16, device())));
}

TEST_P(Conversions, RangesReachTheEndsOfTheirDTypes) {
  EXPECT_THAT(arange(UINT64_MAX - 2, UINT64_MAX, u64, device()),
              HasValues<uint64_t>({UINT64_MAX - 2, UINT64_MAX - 1}));
  EXPECT_THAT(arange(UINT64_MAX, 0, INT64_MIN, u64, device()),
              HasValues<uint64_t>({UINT64_MAX, INT64_MAX}));
  EXPECT_THAT(arange(INT64_MIN, INT64_MAX, 1UL << 63, i64, device()),
              HasValues<int64_t>({INT64_MIN, 0}));
  EXPECT_THAT(arange(1UL << 63, (1UL << 63) + 1, f64, device()), HasValues<double>({0x1p63}));
  EXPECT_REFUSED(arange(1UL << 63, (1UL << 63) + 1, i64, device()), "does not fit in i64");
}

template <class T>
void expect_subnormals_kept(Device device) {
  constexpr T kLeast = std::numeric_limits<T>::denorm_min();
  const std::vector<T> tiny = {kLeast, -kLeast, 3 * kLeast, -12345 * kLeast,
                               std::numeric_limits<T>::min() + kLeast};
  const Tensor x = asarray(tiny, device);
  int number = 0;
  for (const Tensor& y :
       {expm1(x), log1p(x), sin(x), tan(x), asin(x), atan(x), sinh(x), tanh(x), asinh(x), atanh(x),
        atan2(x, 1), copysign(hypot(x, 0), x), copysign(pow(abs(x), ones_like(x).eval()), x)}) {
    EXPECT_EQ(y.to_vector<T>(), tiny) << x.dtype() << ", function " << number++;
  }
  const auto expect_near = [&](const Tensor& y, long double (*f)(long double)) {
    const std::vector<T> values = y.to_vector<T>();
    for (size_t i = 0; i < tiny.size(); ++i) {
      const long double exact = f(std::abs(tiny[i]));
      EXPECT_LE(
          std::abs(values[i] - exact),
          std::max<long double>(kLeast, 4 * std::numeric_limits<T>::epsilon() * std::abs(exact)))
          << x.dtype() << ", function " << number << ", element " << i;
    }
    ++number;
  };
  expect_near(erf(abs(x)), erfl);
  expect_near(log(abs(x)), logl);
  expect_near(log2(abs(x)), log2l);
  expect_near(log10(abs(x)), log10l);
  expect_near(sqrt(abs(x)), sqrtl);
  expect_near(rsqrt(abs(x)), [](long double value) { return 1 / sqrtl(value); });
  EXPECT_EQ(exp(full({}, std::log(8 * kLeast), x.dtype(), device)).template item<T>(), 8 * kLeast);
}

TEST_P(Conversions, MathsFunctionsKeepSubnormals) {
  expect_subnormals_kept<float>(device());
  expect_subnormals_kept<double>(device());
}

TEST_P(Conversions, ActivationsHaveTheirLimitsAtInfinity) {
  for (const DType dtype : dtypes_where(ir::has_infinity)) {
    const Tensor x = tensor<float>({-kInf, kInf, kNan}).astype(dtype).eval();
    for (const Tensor& y : {nn::gelu(x), nn::gelu_tanh(x), nn::silu(x), nn::relu(x)}) {
      EXPECT_THAT(y.to_vector<float>(), ElementsAre(0, kInf, ::testing::IsNan())) << dtype;
    }
    EXPECT_THAT(nn::sigmoid(x).to_vector<float>(), ElementsAre(0, 1, ::testing::IsNan())) << dtype;
  }
}

}  // namespace
}  // namespace braze::test
