// The 8-bit floats. operations_test.cc and sorting_test.cc also run every operation on them.
#include <cmath>
#include <numeric>
#include <sstream>

#include "braze/transforms.h"
#include "tests/support/errors.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// The finite values from 0 up, by the definition of the OCP specification. A position is the bits.
std::vector<double> finite_float8_values(DType dtype) {
  const int steps = dtype == f8e4m3 ? 8 : 4;
  const int bias = dtype == f8e4m3 ? 7 : 15;
  std::vector<double> values(dtype == f8e4m3 ? 127 : 124);
  for (int bits = 0; bits < std::ssize(values); ++bits) {
    const double fraction = static_cast<double>(bits % steps) / steps;
    values[bits] = bits < steps ? std::ldexp(fraction, 1 - bias)
                                : std::ldexp(1 + fraction, bits / steps - bias);
  }
  return values;
}

class Float8 : public DeviceTest {
 protected:
  static Tensor every_value(DType dtype) {
    std::vector<uint64_t> bits(256);
    std::iota(bits.begin(), bits.end(), 0);
    return from_bits(bits, {256}, dtype, device());
  }
  static Tensor stored(std::initializer_list<float> values, DType dtype) {
    return tensor(values).astype(dtype).eval();
  }

  // Each value, each tie and the tie's neighbours in V, with both signs.
  template <class V>
  static void expect_nearest_even(DType dtype) {
    const std::vector<double> values = finite_float8_values(dtype);
    std::vector<V> given;
    std::vector<uint8_t> expected;
    const auto add = [&](V value, size_t bits) {
      given.insert(given.end(), {value, -value});
      expected.insert(expected.end(),
                      {static_cast<uint8_t>(bits), static_cast<uint8_t>(bits | 0x80)});
    };
    for (size_t bits = 0; bits + 1 < values.size(); ++bits) {
      const auto tie = static_cast<V>((values[bits] + values[bits + 1]) / 2);
      add(static_cast<V>(values[bits]), bits);
      add(std::nextafter(tie, V{0}), bits);
      add(tie, bits + bits % 2);
      add(std::nextafter(tie, 2 * tie), bits + 1);
    }
    add(std::numeric_limits<V>::denorm_min(), 0);
    EXPECT_THAT(bitcast(asarray(given, device()).astype(dtype), u8), HasValues(expected)) << dtype;
  }
};
BRAZE_ON_EVERY_DEVICE(Float8);

TEST_P(Float8, EveryValueWidensExactly) {
  for (const DType dtype : kFloat8DTypes) {
    std::vector<double> values = finite_float8_values(dtype);
    if (dtype == f8e5m2) values.push_back(kInf);
    values.resize(128, kNan);
    for (int bits = 0; bits < 128; ++bits) values.push_back(-values[bits]);
    const Tensor x = every_value(dtype);
    for (const DType wide : {f16, bf16, f32, f64}) {
      EXPECT_THAT(x.astype(wide), HasValues(values, wide)) << dtype << " to " << wide;
      EXPECT_THAT(x.astype(wide).astype(f64), HasValues(values)) << dtype << " through " << wide;
    }
  }
}

TEST_P(Float8, NarrowingRoundsOnceToNearestEven) {
  for (const DType dtype : kFloat8DTypes) {
    expect_nearest_even<float>(dtype);
    expect_nearest_even<double>(dtype);
  }
}

TEST_P(Float8, OverflowGivesWhatPyTorchDoes) {
  const Tensor x = tensor<float>({448, 464, 465, 57344, 61439, 61440, 3e38f, kInf, -kInf, kNan});
  EXPECT_THAT(x.astype(f8e4m3).astype(f32),
              HasValues<float>({448, 448, 448, 448, 448, 448, 448, 448, -448, kNan}));
  EXPECT_THAT(x.astype(f8e5m2).astype(f32),
              HasValues<float>({448, 448, 448, 57344, 57344, kInf, kInf, kInf, -kInf, kNan}));
}

TEST_P(Float8, TheLargestE4M3IsNoInfinity) {
  const Tensor x = stored({448, -448, 1, kNan}, f8e4m3);
  EXPECT_THAT(isinf(x), HasValues<bool>({false, false, false, false}));
  EXPECT_THAT(isfinite(x), HasValues<bool>({true, true, true, false}));
  EXPECT_THAT(x == kInf, HasValues<bool>({false, false, false, false}));
  EXPECT_THAT(x > -kInf, HasValues<bool>({true, true, true, false}));
  EXPECT_THAT(x < 450.0, HasValues<bool>({true, true, true, false}));
  EXPECT_THAT(x + kInf, HasValues<float>({448, 448, 448, kNan}, f8e4m3));
  EXPECT_THAT(argsort(x), HasValues<int64_t>({1, 2, 0, 3}));
  EXPECT_THAT(signbit(x[slice(0, 3)]), HasValues<bool>({false, true, false}));
  EXPECT_THAT(nextafter(x, 0), HasValues<float>({416, -416, 0.9375, kNan}, f8e4m3));
}

TEST_P(Float8, ScalarsKeepTheirDigitsInArithmetic) {
  for (const DType dtype : kFloat8DTypes) {
    const Tensor x = every_value(dtype);
    EXPECT_THAT(x * 1.06, HasBitsOf((x.astype(f32) * 1.06).astype(dtype)));
    EXPECT_THAT(x / 1000, HasBitsOf((x.astype(f32) / 1000).astype(dtype)));
    EXPECT_THAT(stored({0.1f, 1}, dtype) == 0.1, HasValues<bool>({true, false}));
  }
}

TEST_P(Float8, PromotesToEveryWiderFloat) {
  for (const DType dtype : kFloat8DTypes) {
    for (const DType wide : {f16, bf16, f32, f64}) EXPECT_EQ(result_type(dtype, wide), wide);
    EXPECT_EQ(result_type(i32, dtype), dtype);
    EXPECT_EQ(result_type(input({1}, dtype), 0.5), dtype);
  }
  EXPECT_EQ(result_type(f8e4m3, f8e5m2), bf16);
  EXPECT_EQ(concat({input({1}, f8e4m3), input({1}, f8e5m2), input({1}, f16)}).dtype(), f16);
}

TEST_P(Float8, HasTheLimitsOfTheSpecification) {
  const auto fields = [](DType dtype) {
    const FloatInfo info = finfo(dtype);
    return std::vector{info.bits * 1.0, info.eps, info.max, info.min, info.smallest_normal};
  };
  EXPECT_THAT(fields(f8e4m3), ElementsAre(8, 0.125, 448, -448, 0x1p-6));
  EXPECT_THAT(fields(f8e5m2), ElementsAre(8, 0.25, 57344, -57344, 0x1p-14));
}

TEST_P(Float8, IsCreatedAndPrinted) {
  EXPECT_THAT(arange(15, 20, f8e4m3, device()), HasValues<float>({15, 16, 16, 18, 20}, f8e4m3));
  EXPECT_THAT(full({2}, 0.3, f8e5m2, device()), HasValues<float>({0.3125, 0.3125}, f8e5m2));
  EXPECT_THAT(eye(2, f8e4m3, device()), HasValues<float>({1, 0, 0, 1}, f8e4m3));
  for (const DType dtype : kFloat8DTypes) {
    const Tensor draws = Generator(1).uniform({1000}, dtype, device());
    EXPECT_EQ(max(draws).item<double>(), 1 - finfo(dtype).eps);
  }
  std::ostringstream text;
  text << stored({0.1f, -3, kNan}, f8e4m3);
  EXPECT_THAT(text.str(), HasSubstr("[ 0.1015625 -3.               nan] f8e4m3[3]"));
}

TEST_P(Float8, ViewsAndSelectionsMoveTheBits) {
  for (const DType dtype : kFloat8DTypes) {
    const Tensor x = reshape(every_value(dtype), {16, 16}).eval();
    const Tensor rows = tensor<int>({3, -1, 8});
    const auto moved = [&](const Tensor& y) {
      Tensor written = y;
      written.set({rows}, y[slice(0, 3)]);
      return Tensors{
          y.T(),         flip(y, 1), roll(y, 3, 1), pad(y, {{1, 2}, {3, 0}}), concat({y, y.T()}, 1),
          take(y, rows), tril(y),    written};
    };
    EXPECT_THAT(moved(x), MatchesReference()) << dtype;
    Tensors bits = moved(x);
    for (Tensor& y : bits) y = bitcast(y, u8);
    EXPECT_THAT(bits, HasBitsOf(moved(bitcast(x, u8)))) << dtype;
    EXPECT_THAT(x[x > 1].astype(f32), HasBitsOf(x.astype(f32)[x > 1])) << dtype;
    EXPECT_THAT(topk(every_value(dtype), 3).indices,
                HasBitsOf(topk(every_value(dtype).astype(f32), 3).indices));
  }
}

TEST_P(Float8, LongSumsAreKeptInF32) {
  const Tensor x = full({3, 5000}, 0.0625, f8e4m3, device()).eval();
  EXPECT_THAT(sum(x, 1), HasValues<float>({320, 320, 320}, f8e4m3));
  const Tensor row = full({300'000}, 0x1p-4, f8e5m2, device()).eval();
  EXPECT_THAT(cumulative_sum(row), HasBitsOf(cumulative_sum(row.astype(f32)).astype(f8e5m2)));
}

// The lanes of a warp share a row, and so shuffle values of the narrow type.
TEST_P(Float8, IsTheStateOfALoop) {
  for (const DType dtype : {f8e4m3, f8e5m2, bf16}) {
    const Tensor w = input({32, 32}, dtype);
    const auto step = [&](const Tensor& x) { return max(x[{slice(), newaxis}] + w, {-1}) - x; };
    const Tensor start = input({8, 32}, dtype);
    Tensor looped = start;
    Tensor expected = start;
    for (int i = 0; i < 40; ++i) expected = step(expected).eval();
    for (int i = 0; i < 40; ++i) looped = step(looped);
    EXPECT_THAT(explain({looped}, "sm_90").text(), HasSubstr("recurrence"));
    EXPECT_THAT(looped, MatchesReference()) << dtype;
    EXPECT_THAT(looped, HasBitsOf(expected)) << dtype;
  }
}

TEST_P(Float8, ProductsAndAttentionRunInAHalfType) {
  for (const DType dtype : kFloat8DTypes) {
    const Tensor y = matmul(input({19, 37}, dtype), input({37, 21}, dtype));
    EXPECT_EQ(y.dtype(), dtype);
    EXPECT_THAT(steps({y}), HasSubstr("gemm [19,37] by [37,21]"));
    EXPECT_THAT(y, MatchesReference()) << dtype;

    const Tensor q = input({2, 5, 8}, dtype);
    const Tensor cache = input({2, 70, 8}, dtype);
    const auto attend = [&](const Tensor& a, const Tensor& b) { return nn::attention(a, b, b); };
    EXPECT_THAT(attend(q, cache), HasBitsOf(attend(q.astype(bf16), cache.astype(bf16))));
    EXPECT_THAT(attend(q.astype(f16), cache), HasBitsOf(attend(q.astype(f16), cache.astype(f16))));
  }
}

TEST_P(Float8, GradientsPassThroughCasts) {
  const Tensor weights = tensor<float>({0.5, -3, 1.06f});
  const auto loss = [&](const Tensors& x) {
    return sum(x[0].astype(f8e4m3).astype(f32) * weights);
  };
  EXPECT_THAT(grad(loss, {input({3})})[0], HasValues<float>({0.5, -3, 1}));
  EXPECT_THAT(grad(loss, {input({3}, f8e4m3)})[0], HasValues<float>({0.5, -3, 1}, f8e4m3));
  const auto total = [](const Tensors& x) { return nn::logsumexp(x[0]); };
  EXPECT_THAT(grad(total, {stored({-448}, f8e4m3)})[0], HasValues<float>({1}, f8e4m3));
}

TEST_P(Float8, SurvivesSavingAProgramAndIsExplained) {
  const Tensor x = input({4, 8}, f8e4m3);
  const auto body = [](const Tensors& in) {
    return Tensors{where(in[0] < 0.5, in[0], 3).astype(f8e5m2)};
  };
  EXPECT_THAT(Program::deserialize(compile(body, {x}).serialize())(x), HasBitsOf(body({x})));
  EXPECT_THAT(explain(body({x}), "sm_90").text(), HasSubstr("f8e5m2[4,8]"));
}

}  // namespace
}  // namespace braze::test
