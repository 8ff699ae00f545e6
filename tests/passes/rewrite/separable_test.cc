#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::ContainsRegex;

BRAZE_DEVICE_SUITE(Separable);

TEST_P(Separable, ALargeWindowIsReducedAlongOneAxisAtATime) {
  const Tensor sums = sum(sliding_window(input({40, 70}), {9, 21}, {0, 1}), {2, 3});
  const std::string text = explain({sums}, "sm_90").text();
  EXPECT_THAT(text, ContainsRegex("f32.32,1,70,1. sum"));
  EXPECT_THAT(sums, MatchesReference());
  const Tensor dilated = nn::max_pool(input({1, 2, 30, 31}), {7}, {.stride = {1}});
  EXPECT_THAT(explain({dilated}, "sm_90").text(), ContainsRegex("f32.1,2,24,1,31,1. max"));
  EXPECT_THAT(dilated, MatchesReference());
}

TEST_P(Separable, FunctionsOfTheElementsComeFirst) {
  for (const DType dtype : {f32, bf16, i8}) {
    const Tensor windows =
        sliding_window(input({14, 12, 13}, dtype), {5, 6, 7}, {0, 1, 2}, {1, 2, 1});
    EXPECT_THAT((Tensors{mean(square(windows), {3, 4, 5}), min(abs(windows), {3, 5}),
                         sum(windows, {0, 3, 4}), max(-max(windows, {5}), {3}),
                         sum(square(sum(windows, 5)), 3)}),
                MatchesReference())
        << dtype;
  }
}

}  // namespace
}  // namespace braze::test
