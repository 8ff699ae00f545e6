// Histograms, quantiles and running extremes, at the sizes where their schedules change. The
// comparison with NumPy has their meanings.
#include <cmath>

#include "tests/frontend/transforms/checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;
using ::testing::Not;

BRAZE_TRANSFORM_SUITE(Statistics);

TEST_P(Statistics, SmallScattersAreAddedInSharedMemory) {
  for (const DType dtype : {f32, f64, i32, i64, u32}) {
    const Tensor sums =
        scatter_add(input({19}, dtype), {input({140'003}, i32, -19, 19)}, input({140'003}, dtype));
    EXPECT_THAT(sums, MatchesReference()) << dtype;
  }
  EXPECT_THAT(explain({histogram(input({1 << 20}), 100, 0, 1)}, "sm_90").text(),
              HasSubstr("bins in shared memory"));
  EXPECT_THAT(scatter_add(input({5, 6}), {input({9001, 1}, i64, 0, 5), none}, input({9001, 6})),
              MatchesReference());
  EXPECT_REFUSED(scatter(input({90'000}), {input({90'000}, i32, 0, 9)}, {8}).to_vector<float>(),
                 "an index is out of range");
}

TEST_P(Statistics, BinsKeepSubnormalsAndTheSignOfZero) {
  const Tensor places = input({1 << 17}, i32, 0, 2);
  const Tensor tiny =
      full({places.size()}, std::numeric_limits<float>::denorm_min(), f32, device());
  const Tensor sums = scatter_add(full({3}, -0.0, f32, device()), {places}, tiny);
  EXPECT_EQ(sum(bitcast(sums[slice(0, 2)], i32)).item<int>(), places.size());
  EXPECT_TRUE(signbit(sums[2]).item<bool>());
}

TEST_P(Statistics, AHistogramPutsEachEdgeInTheBinThatItStarts) {
  const Tensor edges = tile(linspace(-0.7, 1.3, 1001, f64, device()), {300});
  std::vector<int> expected(1000, 300);
  expected.back() = 600;
  EXPECT_EQ(histogram(edges, 1000, -0.7, 1.3).to_vector<int>(), expected);
  const Program counts = compile(OF_X(histogram(x[0].astype(f32), 1000, -0.7, 1.3)), {edges});
  EXPECT_EQ(Program::deserialize(counts.serialize())(edges)[0].to_vector<int>(), expected);
  EXPECT_THAT(histogram(input({20'001}), 30, -1, 1), MatchesReference());
}

TEST_P(Statistics, SelectionFindsWhatSortingDoes) {
  const Tensor q = tensor<double>({0, 0.25, 0.5, 1});
  constexpr int64_t kLength = 65'537;  // so that each is an element
  for (const DType dtype : {f64, f32, bf16, i64, i8, u16}) {
    const Tensor x = input({2, kLength}, dtype);
    const Tensor found = quantile(x, q, 1);
    EXPECT_THAT(explain({found}).text(), Not(HasSubstr("sort")));
    const Tensor expected = take(sort(x), (q * (kLength - 1)).astype(i64), 1).T();
    EXPECT_EQ(found.to_vector<double>(), expected.to_vector<double>()) << dtype;
  }
  Tensor x = input({2, 70'000});
  x.set({0, 5}, kNan).set({1, slice(0, 35'000)}, -kInf).eval();
  EXPECT_THAT(median(x, 1).to_vector<float>(), ::testing::ElementsAre(::testing::IsNan(), -kInf));
}

TEST_P(Statistics, TheMedianOfALongRowHasAGradient) {
  const Tensor x = (arange(70'000, f64, device()) * 3 % 70'001).eval();
  const Tensor slopes = grad([](const Tensors& in) { return median(in[0]); }, {x})[0];
  EXPECT_EQ(count_nonzero(slopes).item<int>(), 2);
  EXPECT_EQ(sum(slopes * x).item<double>(), median(x).item<double>());
  const Tensor both = vmap(OF_X(median(x[0])), {stack({x, -x})})[0];
  EXPECT_TRUE(are_close({both}, {stack({median(x), -median(x)})}));
}

TEST_P(Statistics, RunningExtremesOfEveryDTypeAndLength) {
  for (const DType dtype : kRealDTypes)
    EXPECT_THAT(cumulative_max(input({3, 70}, dtype), 1), MatchesReference()) << dtype;
  Tensor x = input({40'001});
  x.set(30'000, kNan).eval();
  EXPECT_THAT((Tensors{cumulative_min(x), cumulative_max(x - 3)}), MatchesReference());
  EXPECT_THAT(cumulative_min(input({300, 50}, i64)), MatchesReference());
}

TEST_P(Statistics, AllHaveDerivativesAndMap) {
  const Tensor gaps = where(eye(3, 5, 1, boolean, device()), NAN, zeros({}, f64, device())).eval();
  const Tensor knots = tensor<double>({-0.5, 0.1, 0.3, 0.8});
  const Tensor places = tensor({2, 0, 2, 2, -1});
  const auto f =
      OF_X(median(x[0], 1), quantile(x[0], 0.3), nanmean(x[0] + gaps, 1), nanstd(x[0] + gaps, 1),
           nanmax(x[0] + gaps, 0), cov(x[0]), interp(x[0], knots, x[1]),
           scatter_prod(x[1], {places}, x[0][0]), histogram(knots, 2, -1, 1, x[1]));
  const Tensors x = {real({3, 5}), real({4})};
  expect_derivatives(f, x);
  expect_vmap(f, x);
}

TEST_P(Statistics, BadArgumentsAreRefused) {
  const Tensor x = input({5});
  EXPECT_REFUSED(histogram(x, 0, 0, 1), "the number of bins cannot be 0");
  EXPECT_REFUSED(histogram(x, 3, 1, 0), "the range is reversed");
  EXPECT_REFUSED(histogram(x, 3, 0, kInf), "the range must be finite");
  EXPECT_REFUSED(histogram(x, 3, x, 1), "a bound is one number");
  EXPECT_REFUSED(histogram(x, 3, 0, 1, input({4})), "shapes differ");
  EXPECT_REFUSED(quantile(x, 50), "a quantile is from 0 to 1");
  EXPECT_REFUSED(quantile(x, tensor({0.5, -0.1})).to_vector<float>(),
                 "a quantile is not from 0 to 1");
  EXPECT_REFUSED(interp(x, x, input({4})), "two vectors of one length");
  EXPECT_REFUSED(cov(input({2, 2, 2})), "needs a vector or a matrix");
}

}  // namespace
}  // namespace braze::test
