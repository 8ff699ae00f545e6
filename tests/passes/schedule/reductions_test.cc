// Reductions and scans, at sizes on both sides of where the schedule changes.
#include <limits>

#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using enum DType;

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

// {rows, length of each}
using Sizes = std::initializer_list<std::pair<int, int>>;
constexpr Sizes kSizes = {{301, 2},  {130, 3},  {67, 8},   {35, 17},  {33, 32},   {9, 129},
                          {9, 1024}, {5, 1025}, {3, 4096}, {2, 8195}, {2, 50257}, {1, 131072}};

Tensor softmax_of(const Tensor& x, const Axes& axes) {
  const Tensor e = exp(x - max(x, axes, keepdims));
  return e / sum(e, axes, keepdims);
}

Tensor log_sum_exp(const Tensor& x, const Axes& axes) {
  const Tensor top = max(x, axes, keepdims);
  return log(sum(exp(x - top), axes, keepdims)) + top;
}

Tensor normalized(const Tensor& x, const Axes& axes) {
  const Tensor centred = x - mean(x, axes, keepdims);
  return centred * rsqrt(mean(centred * centred, axes, keepdims) + 1e-5);
}

class Reductions : public DeviceTest {
 protected:
  // Sums of these are exact, so that one element lost or counted twice shows.
  Tensor whole_numbers(const Shape& shape, DType dtype = f32) {
    return input(shape, i8, -9, 10).astype(dtype).eval();
  }

  // Checks results(x, axis) with the reduced axis last, and then with it first.
  template <class Results>
  void check_rows_and_columns(Sizes sizes, DType dtype, const Results& results) {
    for (const auto& [rows, length] : sizes) {
      EXPECT_THAT(results(whole_numbers({rows, length}, dtype), 1), MatchesReference());
      EXPECT_THAT(results(whole_numbers({length, rows}, dtype), 0), MatchesReference());
    }
  }
};
BRAZE_ON_EVERY_DEVICE(Reductions);

TEST_P(Reductions, SumsAndExtremesCountEachElementOnce) {
  check_rows_and_columns(kSizes, f32, [](const Tensor& x, int axis) {
    return Tensors{sum(x, axis), max(x - 20, {axis}), argmin(x + 20, axis)};
  });
}

TEST_P(Reductions, Softmax) { check_rows_and_columns(kSizes, f32, softmax_of); }

// Elements that share a divisor are divided through its reciprocal.
TEST_P(Reductions, DividingByARowsValueRoundsAsDivisionDoes) {
  const Tensor significands = bitcast(input({96, 512}, u32, 0x3f7ffff0, 0x40000010), f32);
  const Tensor divisors = concat({bitcast(input({32, 1}, u32, 0x3ffffff0, 0x40000001), f32),
                                  bitcast(input({60, 1}, u32, 0, 0x1p32), f32),
                                  tensor<float>({0, kInf, 1e-45F, 3e38F}, {4, 1})})
                              .eval();
  for (const double scale : {1.0, 0x1p-99, 0x1p-125, 0x1p127}) {
    const Tensor x = (significands * scale).eval();
    EXPECT_THAT((Tensors{x / divisors, x / max(x, 1, keepdims)}), MatchesReference()) << scale;
  }
  EXPECT_THAT(bitcast(input({96, 512}, u32, 0, 0x1p32), f32).eval() / divisors, MatchesReference());
  // These come out wrong unless the GPU's rough reciprocal is better than its documented bound.
  const Tensor hard = broadcast_to(tensor({1.F, 0x1.aaaaa6p0F}, {2, 1}), {2, 512}) * 1;
  EXPECT_THAT(hard.eval() / tensor({0x1.fffffep0F, 0x1.fffffap0F}, {2, 1}), MatchesReference());
  // Subnormal quotients can be exact ties.
  const Tensor subnormals = bitcast(input({96, 512}, u32, 0, 3000), f32).eval();
  EXPECT_THAT(subnormals / input({96, 1}, i32, -30, 30).astype(f32).eval(), MatchesReference());
  for (const double zero : {0.0, -0.0}) {
    for (const double share : {0.5, 1.0}) {
      const Tensor masked = where(input({96, 512}, f32, 0, 1) < share, zero, significands).eval();
      EXPECT_THAT((Tensors{masked / divisors, masked / (-divisors).eval()}), MatchesReference());
    }
  }
}

TEST_P(Reductions, AMeanRoundsAsDivisionDoes) {
  for (const int length : {3, 7, 49, 1000, 4097}) {
    // Sums of these are exact, from subnormals to huge values.
    for (const double scale : {1.0, 0x1p-120, 0x1p-149, 0x1p110}) {
      const Tensor x = (whole_numbers({50, length}) * scale).eval();
      const Tensor quotient = (sum(x, 1).eval() / length).eval();
      EXPECT_TRUE(all(abs(mean(x, 1) - quotient) <= (scale < 1 ? 0x1p-149 : 0)).item<bool>());
      EXPECT_THAT(mean(x, 1), MatchesReference());
    }
  }
  EXPECT_THAT(mean(tensor({kInf, 1.F, 2.F, -kInf, 1.F, 2.F, kNaN, 1.F, 2.F}, {3, 3}), 1),
              MatchesReference());
}

TEST_P(Reductions, LayerNormOfHalves) {
  check_rows_and_columns(kSizes, bf16, [&](const Tensor& x, int axis) {
    const Tensor gain = input(axis == 1 ? Shape{x.shape()[1]} : Shape{x.shape()[0], 1}, bf16);
    return (normalized(x.astype(f32), axis) * gain).astype(bf16);
  });
}

TEST_P(Reductions, Scans) {
  check_rows_and_columns(kSizes, f32,
                         [](const Tensor& x, int axis) { return cumulative_sum(x * 2, axis) + x; });
}

// On 132 processors, the schedule changes between these.
TEST_P(Reductions, ScansOfManyColumns) {
  for (const int columns : {4223, 4224}) {
    EXPECT_THAT(cumulative_sum(whole_numbers({40, columns}), 0), MatchesReference());
  }
}

TEST_P(Reductions, LongScansPassTheirTotalsFromBlockToBlock) {
  const Sizes sizes = {{1, 262'144}, {1, 300'007}, {3, 270'001}, {19, 16'500}, {12, 9000}};
  for (const DType dtype : {f32, i32}) {
    check_rows_and_columns(sizes, dtype,
                           [](const Tensor& x, int axis) { return cumulative_sum(x + 1, axis); });
  }
  const Tensor x = whole_numbers({300'007});
  EXPECT_THAT((Tensors{cumulative_sum(x) - x, cumulative_sum(x.astype(f16))}), MatchesReference());
  const Tensor table = whole_numbers({100}, f64);
  EXPECT_THAT(cumulative_sum(take(table, input({270'000}, i32, 0, 100))), MatchesReference());
}

// Every running total is exact, but the totals of every second element would not be.
TEST_P(Reductions, ALongScanAddsNeighboursFirst) {
  const Tensor position = arange(1'000'000, i32, device());
  const Tensor is_even = position % 2 == 0;
  const Tensor x = where(is_even, 10002.F, -10001.F).eval();
  const Tensor expected = floor_divide(position, 2) + where(is_even, 10002, 1);
  EXPECT_THAT(cumulative_sum(x), HasBitsOf(expected.astype(f32)));
}

TEST_P(Reductions, ALongScanMayOverwriteItsInput) {
  Tensor x = ones({300'007}, f32, device()).eval();
  x = cumulative_sum(x);
  EXPECT_THAT(x, HasBitsOf(arange(1, 300'008, f32, device())));
}

TEST(CpuScans, ALongProductStaysZeroThoughItsPartsWouldOverflow) {
  const Tensor factors = minimum(arange(300'000, f32, Device::cpu()), 2);
  EXPECT_FALSE(any(cumulative_prod(factors) != 0).item<bool>());
}

TEST_P(Reductions, ManyLongRows) {
  for (const int length : {4099, 20001}) {
    const Tensor x = whole_numbers({140, length}, bf16).astype(f32);
    EXPECT_THAT(softmax_of(x, 1).astype(bf16), MatchesReferenceOnDevice());
  }
}

TEST_P(Reductions, AnySetOfAxes) {
  const Tensor x = whole_numbers({6, 35, 5, 12});
  for (const std::vector<int>& axes :
       {std::vector{1}, {0, 2}, {1, 3}, {0, 3}, {1, 2}, {0, 1, 3}, {0, 1, 2, 3}}) {
    EXPECT_THAT((Tensors{sum(x, axes), var(x, axes), softmax_of(x, axes)}), MatchesReference());
  }
  EXPECT_THAT((Tensors{cumulative_sum(x, 1), cumulative_sum(x, 2), argmax(x, 1), argmax(x)}),
              MatchesReference());
}

TEST_P(Reductions, RowsStartAnywhere) {
  for (const DType dtype : {bf16, f32}) {
    const Tensor wide = whole_numbers({5, 5003}, dtype);
    for (const int start : {1, 2, 8}) {
      const Tensor x = wide[{slice(), slice(start, start + 4990)}].astype(f32);
      EXPECT_THAT((Tensors{sum(x, 1), softmax_of(x, 1), sum(x * wide[{0, slice(0, 4990)}], 1)}),
                  MatchesReference());
    }
  }
}

// Row by row: NaN first, NaN last, two NaNs, infinity, both infinities, nothing but minus infinity,
// and minus infinity everywhere but at the end.
TEST_P(Reductions, NaNAndInfinityLandAnywhere) {
  for (const int length : {5, 700, 20011}) {
    std::vector<float> values = whole_numbers({7, length}).to_vector<float>();
    const auto row = [&](int i) { return values.begin() + int64_t{i} * length; };
    row(0)[0] = row(1)[length - 1] = row(2)[length / 2] = row(2)[length - 2] = kNaN;
    row(3)[length / 3] = row(4)[1] = kInf;
    row(4)[length - 1] = -kInf;
    std::fill(row(5), row(7) - 1, -kInf);
    const Tensor rows = asarray(values, {7, length}, device());
    for (const auto& [x, axis] : {std::pair{rows, 1}, {rows.T().eval(), 0}}) {
      EXPECT_THAT((Tensors{max(x, {axis}), argmax(x, axis), argmin(x, axis), var(x, axis),
                           log_sum_exp(x, axis), cumulative_sum(x, axis)}),
                  MatchesReference());
    }
  }
}

TEST_P(Reductions, VarianceSurvivesALargeMean) {
  for (const int length : {1000, 200000}) {
    const Tensor x = (arange(length, i32, device()) % 2 * 2 + 10000).astype(f32).eval();
    EXPECT_NEAR(var(x).item<float>(), 1, 1e-3);
    EXPECT_NEAR(max(normalized(x, 0)).item<float>(), 1, 1e-2);
  }
}

TEST_P(Reductions, AOnePassVarianceIsAsGoodAsTwoPasses) {
  const Tensor x = input({400'000}, f32, 1e5 - 2, 1e5 + 2);
  const auto exact = var(x.astype(f64)).item<double>();
  EXPECT_NEAR(var(x).item<double>(), exact, 1e-5 * exact);
  for (const int position : {0, 1, 64, 399'999}) {
    Tensor spiked = x;
    EXPECT_EQ(var(spiked.set(position, 3e38).eval()).item<float>(), kInf) << position;
  }
}

TEST_P(Reductions, IndependentSplitSumsAndScansShareALaunch) {
  Tensors sums;
  Tensors scans;
  for (int i = 0; i < 5; ++i) {
    sums.push_back(sum(whole_numbers({40'000 + 9000 * i})));
    scans.push_back(cumulative_sum(whole_numbers({20'000 + 9000 * i})));
  }
  for (const Tensors& results : {sums, scans}) {
    EXPECT_EQ(explain(results, "sm_90").kernel_count(), 1);
    EXPECT_THAT(results, MatchesReference());
  }
}

TEST_P(Reductions, AReducedValueIsTheSameWhereverItIsUsed) {
  const Tensor distances = sum(pow(input({300, 1, 19}) - input({40, 19}), 2), -1);
  EXPECT_TRUE(all(any(distances == min(distances, 1, keepdims), 1)).item<bool>());
  const Tensor totals = sum(input({70, 3000}), 1);
  EXPECT_TRUE(any(totals == max(totals)).item<bool>());
}

TEST_P(Reductions, RepeatBitForBit) {
  const Tensor x = input({1 << 20});
  const auto results = [&] {
    return Tensors{sum(x), cumulative_sum(x), sum(reshape(x, {-1, 8}), 0)};
  };
  const Tensors first = results();
  eval(first);
  for (int run = 0; run < 3; ++run) EXPECT_THAT(results(), HasBitsOf(first));
}

TEST_P(Reductions, NearestCentres) {
  for (const auto& [centres, features] : {std::pair{64, 16}, {7, 3}, {33, 50}}) {
    const Tensor difference =
        whole_numbers({101, 1, features}) - whole_numbers({centres, features});
    EXPECT_THAT(argmin(sum(difference * difference, -1), 1), MatchesReference());
  }
}

TEST_P(Reductions, AllPairsGravity) {
  for (const int bodies : {5, 128, 203, 261}) {
    const Tensor position = input({bodies, 3});
    const Tensor offset = position - position[{slice(), newaxis}];
    const Tensor inverse = rsqrt(sum(offset * offset, -1, keepdims) + 0.01);
    EXPECT_THAT(sum(offset * (inverse * inverse * inverse), 1), MatchesReference());
  }
}

TEST_P(Reductions, CrossEntropy) {
  for (const int classes : {10, 5003}) {
    const Tensor x = input({37, classes}, bf16).astype(f32);
    const Tensor labels = input({37, 1}, i64, 0, classes);
    EXPECT_THAT(mean(log_sum_exp(x, 1) - take_along_axis(x, labels, 1)), MatchesReference());
  }
}

TEST_P(Reductions, ScansTakeAnyNumberOfColumnsAndShortRows) {
  for (const Shape& shape :
       {Shape{3001, 5}, Shape{2, 1500, 13}, Shape{900, 33}, Shape{700, 101}, Shape{200, 64}}) {
    const Tensor x = whole_numbers(shape);
    EXPECT_THAT(cumulative_sum(x, -2) - x, MatchesReferenceInPlace()) << shape;
    EXPECT_THAT(flip(cumulative_sum(flip(x, -2), -2), -2), MatchesReference()) << shape;
    EXPECT_THAT(cumulative_max(whole_numbers(shape, i64), -2), MatchesReference()) << shape;
  }
  for (const int64_t length : {9, 12, 17, 31, 32, 44}) {
    const Tensor sums = cumulative_sum(whole_numbers({131, length}), 1);
    EXPECT_THAT((Tensors{sums, max(sums, {1})}), MatchesReference()) << length;
  }
}

TEST_P(Reductions, ATransposedValueIsReducedAsItLies) {
  const Tensor x = input({40, 50, 36});
  const Tensor turned = permute_dims(x, {2, 0, 1});
  const Tensors results = {sum(square(turned)), max(turned * input({50}), {0, 2}),
                           softmax_of(turned, 2), argmax(turned)};
  EXPECT_THAT(explain({results[0]}, "sm_90").text(),
              ::testing::Not(::testing::HasSubstr("[36,40,50]")));
  EXPECT_THAT(results, MatchesReference());
}

TEST_P(Reductions, NarrowTransposesAndGatheredColumnsAreRight) {
  for (const int64_t width : {5, 8, 13})
    EXPECT_THAT(input({2, 700, width}).T() * 2, MatchesReference()) << width;
  // Threads follow the places, whose indices are likely neighbours, and not the tables.
  const Tensor places = input({40, 600}, i32, 0, 600);
  const Tensor sums = sum(
      input({24, 40, 600})[{slice(), arange(40, i32, device())[{slice(), newaxis}], places}], 1);
  EXPECT_THAT(explain({sums}, "sm_90").text(),
              ::testing::ContainsRegex("columns of 40.*runs of 4"));
  EXPECT_THAT(sums, MatchesReference());
}

}  // namespace
}  // namespace braze::test
