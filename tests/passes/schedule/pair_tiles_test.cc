// Reductions of pairs, at sizes on both sides of where their tiles change.
#include <random>

#include "braze/control.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;

BRAZE_DEVICE_SUITE(PairTiles);

TEST_P(PairTiles, NarrowProductsOfEveryLayoutAreRight) {
  std::minstd_rand random(7);
  const auto pick = [&](std::initializer_list<int64_t> from) {
    return from.begin()[random() % from.size()];
  };
  for (int trial = 0; trial < 24; ++trial) {
    std::array sizes = {pick({2, 3, 5, 8, 13, 16}), pick({2, 5, 7, 9, 16}),
                        pick({6, 17, 64, 127, 700})};
    std::ranges::rotate(sizes, sizes.begin() + trial % 3);
    const auto [m, k, n] = sizes;
    const int64_t batch = std::min<int64_t>(pick({1, 3, 70}), 1 + 100'000 / (m * k * n));
    const DType dtype = trial % 4 == 0 ? f64 : f32;
    const Tensor a =
        random() % 2 == 0 ? input({batch, m, k}, dtype) : input({batch, k, m}, dtype).T();
    const Tensor b =
        random() % 2 == 0 ? input({batch, k, n}, dtype) : input({batch, n, k}, dtype).T();
    const Tensor y = matmul(a, b) + input({m, n}, dtype);
    EXPECT_EQ(explain({y}, "sm_90").library_call_count(), 0);
    EXPECT_THAT(y, MatchesReference()) << a.shape() << b.shape();
  }
}

TEST_P(PairTiles, ThreadsShareTheRowsOfAnOperandThatStreams) {
  for (const int64_t columns : {3, 5}) {
    const Tensor y = sum(input({70'000, 71, 1}) * input({71, columns}), 1);
    EXPECT_THAT(explain({y}, "sm_90").text(),
                ::testing::ContainsRegex("of 71, [0-9]+ threads each"));
  }
}

TEST_P(PairTiles, ServeAnyFunctionAndReduction) {
  for (const int64_t features : {65, 72}) {
    const Tensor offsets = input({75, 1, features}) - input({43, features});
    const Tensors results = {sum(abs(offsets), -1), max(offsets, {-1}), argmin(offsets, -1)};
    EXPECT_THAT(explain(results, "sm_90").text(), HasSubstr("tiles of sums in registers"));
    EXPECT_THAT(results, MatchesReference());
  }
}

TEST_P(PairTiles, TheNearestOfPointsWith64FeaturesStoresNoDistances) {
  const Tensor nearest = min(sum(square(input({3000, 1, 64}) - input({70, 64})), -1), {1});
  EXPECT_EQ(explain({nearest}, "sm_90").kernel_count(), 1);
  EXPECT_THAT(nearest, MatchesReferenceOnDevice());
}

TEST_P(PairTiles, ALoopOfSmallProductsIsOneKernel) {
  const Tensor turn = input({4, 4}, f32, -0.5, 0.5);
  const auto step = [&](const Tensor& /*i*/, const Tensors& x) {
    return Tensors{matmul(matmul(turn, x[0]), turn.T()) + 1};
  };
  const Tensors start = {input({300, 4, 4})};
  const Tensor looped = fori_loop(0, 5, step, start)[0];
  EXPECT_THAT(explain({looped}, "sm_90").text(), HasSubstr("recurrence"));
  Tensors plain = start;
  for (int i = 0; i < 5; ++i) plain = step(Tensor(), plain);
  EXPECT_LT(relative_error(looped, plain[0]), few_roundings(f32));
}

}  // namespace
}  // namespace braze::test
