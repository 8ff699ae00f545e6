// x.at(...), arange of two floats, and nested braces.
#include "tests/support/errors.h"

namespace braze::test {
namespace {

BRAZE_DEVICE_SUITE(Shorthands);

TEST_P(Shorthands, AtChangesAPartOfOneHandle) {
  const Tensor before = tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  Tensor x = before;
  x.at({slice(), 1}) += tensor<float>({10, 20});
  x.at(0) -= 1;
  x.at({1, slice(1, none)}) *= x[{0, 2}];
  EXPECT_EQ(&(x.at({-1, 0}) /= 8), &x);
  EXPECT_THAT(x, HasValues<float>({0, 11, 2, 0.5, 50, 12}));
  EXPECT_THAT(before.to_vector<float>(), ::testing::ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST_P(Shorthands, AtTakesIndexTensorsAndMasks) {
  Tensor x = tensor<int>({1, 2, 3, 4});
  x.at(tensor<int>({3, 0, 3})) += 10;
  x.at(x < 10) *= tensor<int>({-1, -2});
  x.at({}) -= 1;
  EXPECT_THAT(x, HasValues<int>({10, -3, -7, 13}));
}

TEST_P(Shorthands, AtLeavesTheTensorAloneWhenItRefuses) {
  Tensor x = tensor<int>({1, 2, 3});
  EXPECT_REFUSED(x.at(3) += 1, "+=: index 3 is out of range for axis 0 of i32[3]");
  EXPECT_REFUSED(x.at(0) /= 2, "/=: cannot write f32[] into i32[3]");
  EXPECT_REFUSED(x.at(0) -= x, "-=: cannot write i32[3] into a part of shape []");
  EXPECT_THAT(x.to_vector<int>(), ::testing::ElementsAre(1, 2, 3));
}

TEST_P(Shorthands, ArangeTakesTwoNumbersOfAnyKind) {
  EXPECT_THAT(arange(0.5, 3, DType::f64, device()), HasValues<double>({0.5, 1.5, 2.5}));
  EXPECT_THAT(arange(-1, 1.5F), HasValues<float>({-1, 0, 1}));
  EXPECT_THAT(arange(2, size_t{4}), HasValues<int64_t>({2, 3}));
  EXPECT_THAT(arange(2, DType::f32), HasValues<float>({0, 1}));
  EXPECT_EQ(arange(3.0, 1.0).size(), 0);
  EXPECT_REFUSED(arange(0, kInf), "is not finite");
}

TEST_P(Shorthands, EachLevelOfBracesIsAnAxis) {
  EXPECT_THAT(asarray({{1.0, 2.0}, {3.0, 4.0}, {5.0, 6.0}}, device()),
              HasBitsOf(tensor<double>({1, 2, 3, 4, 5, 6}, {3, 2})));
  EXPECT_THAT(asarray({{true, false}}), HasBitsOf(tensor({true, false}, {1, 2})));
  EXPECT_THAT(asarray({{{1}, {2}}, {{3}, {4}}}), HasBitsOf(tensor({1, 2, 3, 4}, {2, 2, 1})));
  EXPECT_THAT(asarray({{{{1.F, 2.F}}, {{3.F, 4.F}}}}),
              HasBitsOf(tensor<float>({1, 2, 3, 4}, {1, 2, 1, 2})));
}

TEST_P(Shorthands, FlatBracesAreStillVectors) {
  EXPECT_EQ(asarray({1.0, 2.0}).shape(), Shape({2}));
  EXPECT_EQ(asarray({1}).shape(), Shape({1}));
  EXPECT_EQ(asarray<float>({}).shape(), Shape({0}));
  EXPECT_EQ(asarray<float>({}, {0, 3}).shape(), Shape({0, 3}));
  EXPECT_EQ(asarray(std::vector<int>(6), {2, 3}).shape(), Shape({2, 3}));
}

TEST_P(Shorthands, RaggedBracesAreRefused) {
  EXPECT_REFUSED(asarray({{1, 2}, {3}}),
                 "asarray: the lists are ragged: along axis 1, one has the length 2 and another 1");
  EXPECT_REFUSED(asarray({{}, {1}}), "along axis 1, one has the length 0 and another 1");
  // The count of the numbers would fit the shape.
  EXPECT_REFUSED(asarray({{{1, 2}, {3, 4}}, {{5}, {6, 7, 8}}}), "along axis 2");
}

}  // namespace
}  // namespace braze::test
