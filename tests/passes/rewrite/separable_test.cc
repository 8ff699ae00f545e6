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

TEST_P(Separable, ALongWindowIsReducedInTwoRounds) {
  const Tensor means = mean(sliding_window(input({70, 7251}), {51}, {1}), -1);
  for (const char* target : {"sm_90", "cpu"}) {
    const Report report = explain({means}, target);
    EXPECT_EQ(report.kernel_count(), 2) << report.text();
    EXPECT_THAT(report.text(), ContainsRegex("f32.70,7246,1,1. sum"));
  }
  EXPECT_THAT(means, MatchesReferenceOnDevice());
}

TEST_P(Separable, LongWindowsMayLieAlongAnyAxis) {
  const Tensor x = input({61, 3, 90}, f64);
  const Tensor spoilt = where(x > 0.99, kNan, x).eval();
  const Tensor whole = input({61, 3, 90}, i64, -99, 99);
  for (const int64_t taps : {25, 29, 36}) {
    for (const int axis : {0, 2}) {
      EXPECT_THAT((Tensors{sum(sliding_window(x, {taps}, {axis}), -1),
                           max(sliding_window(spoilt, {taps}, {axis}), {-1}),
                           min(sliding_window(whole.T(), {taps}, {axis / 2}), {-1}),
                           sum(sliding_window(whole, {taps}, {axis}, {2}), -1)}),
                  MatchesReferenceOnDevice())
          << taps << " " << axis;
    }
  }
  EXPECT_THAT(mean(sliding_window(pad(input({50, 60}), {{1, 1}}), {25, 26}, {0, 1}), {2, 3}),
              MatchesReferenceOnDevice());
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
