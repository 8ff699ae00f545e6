#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

BRAZE_DEVICE_SUITE(MemoryOrder);

Tensor filter_rows(const Tensor& x, int taps) {
  Tensor total = x[{ellipsis, slice(taps - 1, none)}];
  for (int i = 0; i < taps - 1; ++i) total += x[{ellipsis, slice(i, i + 1 - taps)}] * (i + 2);
  return total;
}

TEST_P(MemoryOrder, AStencilOfATransposeIsOneKernel) {
  const Tensor large = filter_rows(zeros({1100, 1000}, DType::f32, device()).eval().T(), 5);
  EXPECT_EQ(explain({large}, "sm_90").kernel_count(), 1);
  const Tensor result = filter_rows(input({270, 251}).T(), 5);
  EXPECT_THAT(explain({result}, "sm_90").text(), HasSubstr("f32[266,251] slice"));
  EXPECT_THAT(result, MatchesReference());
}

TEST_P(MemoryOrder, TransposesAroundAStencilCancel) {
  const Tensor separable = filter_rows(filter_rows(input({270, 271}), 5).T(), 7).T();
  const Tensor moved = moveaxis(filter_rows(moveaxis(input({50, 37, 41}), 0, -1), 4), -1, 0);
  for (const Tensor& result : {separable, moved}) {
    for (const char* target : {"sm_90", "cpu"})
      EXPECT_THAT(explain({result}, target).text(), Not(HasSubstr(" permute ")));
    EXPECT_THAT(result, MatchesReference());
  }
}

TEST_P(MemoryOrder, TransposesAroundScansAndNormsCancel) {
  const Tensor x = permute_dims(input({37, 41, 47}), {1, 2, 0});
  const Tensor centred = x - mean(x, {0, 2}, keepdims);
  for (const Tensor& turned :
       {cumulative_sum(x * input({37}), 1), nn::softmax(x, 0), max(x, 2, keepdims),
        centred / max(abs(centred), 1, keepdims), concat({x, cumulative_sum(x, 2)}, 0)}) {
    const Tensor result = permute_dims(turned, {2, 0, 1});
    EXPECT_THAT(explain({result}, "sm_90").text(), Not(HasSubstr(" permute ")));
    EXPECT_THAT(result, MatchesReference());
  }
}

TEST_P(MemoryOrder, BordersRollsAndBroadcastsFollowTheirAxes) {
  const Tensor x = permute_dims(input({37, 41, 47}), {1, 2, 0});
  const Tensor padded = pad(x, {{0, 0}, {1, 0}, {2, 1}}, 7);
  const Tensor result = padded[{slice(), slice(1, none), slice(none, -3)}] * input({37}) +
                        padded[{slice(), slice(none, -1), slice(none, 2, -1)}] * input({47, 1}) +
                        roll(x, 2, 0) - roll(x, -1, 2);
  EXPECT_THAT(explain({result}, "sm_90").text(), HasSubstr("f32[40,41,48] pad"));
  EXPECT_THAT(result, MatchesReference());
  EXPECT_THAT(permute_dims(result * 2, {2, 0, 1}), MatchesReference());
}

TEST_P(MemoryOrder, APlanServesOtherOffsets) {
  const Tensor x = input({270, 271});
  for (const int64_t start : {1, 4, 7}) {
    const Tensor turned = x.T();
    EXPECT_THAT((turned[{slice(start, start + 260), slice(0, 260)}] -
                 turned[{slice(0, 260), slice(start + 1, start + 261)}]),
                MatchesReference())
        << start;
  }
}

}  // namespace
}  // namespace braze::test
