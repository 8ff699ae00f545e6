// Transposes, columns and short rows whose extents no vector divides.
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;

BRAZE_DEVICE_SUITE(OddSizes);

TEST_P(OddSizes, TransposesPassThroughSharedMemory) {
  for (const Shape& shape : {Shape{16, 131}, Shape{67, 17}, Shape{65, 129}}) {
    const Tensor sum = input(shape) + input({shape[1], shape[0]}).T();
    EXPECT_THAT(explain({sum}, "sm_90").text(), HasSubstr("transposed in shared memory"));
    EXPECT_THAT(sum, MatchesReferenceInPlace()) << shape;
  }
}

TEST_P(OddSizes, AnyViewMayDoTheTransposing) {
  const Tensor x = input({3, 37, 45});
  const Tensor y = input({3, 45, 37});
  const Tensor flags = input({37, 45}, boolean);
  for (const Tensors& results :
       {Tensors{exp(x).T()}, Tensors{x.T() * y, x.T() + 1},
        Tensors{where(flags.T(), y, input({37, 45}, f64).T())},
        Tensors{pad(x.T(), {{0, 0}, {2, 1}, {1, 3}}, 7) * 2}, Tensors{flip(x.T(), 1) - y},
        Tensors{permute_dims(input({19, 3, 21}, bf16), {2, 1, 0}) + 1},
        Tensors{concat({x.T(), y}, 1)}}) {
    EXPECT_THAT(results, MatchesReference());
  }
}

TEST_P(OddSizes, ATransposeMayBeWrittenInPlace) {
  Tensor whole = input({300, 301});
  whole.set({slice(3, 40), slice(5, 50)}, input({45, 37}).T() * 2);
  EXPECT_THAT(whole, MatchesReferenceInPlace());
}

// Each difference is in range only if both of its operands come from the same place.
TEST_P(OddSizes, SpareThreadsOfATransposeRaiseNoFault) {
  const Tensor offsets = input({37, 45}, i32, 0, 1000);
  const Tensor shifted = (offsets.T() + input({45, 37}, i32, 0, 5)).eval();
  EXPECT_THAT(take(input({5}), shifted - offsets.T()), MatchesReference());
}

TEST_P(OddSizes, ACpuSkipsLoadsThatAreFarOutsideTheirTensor) {
  const auto strays = [](const Tensor& result) {
    return std::ranges::any_of(plan_for({result}, "cpu").steps[0].launches[0].kernel->body,
                               &ir::Instruction::strays);
  };
  const Tensor x = input({50, 67});
  const Tensor z = input({50, 67}, c64);
  for (const Tensor& far : {concat({x, x * 2}, 0), pad(x, {{40, 3}, {0, 0}}), concat({z, -z}, 0)}) {
    EXPECT_TRUE(strays(far));
    EXPECT_THAT(far, MatchesReference());
  }
  EXPECT_FALSE(strays(concat({x, x * 2}, 1)));
  EXPECT_FALSE(strays(sum(x, 0)));
}

// A CPU loads lanes that turn out to be neighbours as one vector, and gathers the others.
TEST_P(OddSizes, RollsAndClampedPositionsWrapInAnyLane) {
  for (const int64_t length : {15, 33, 130}) {
    const Tensor x = input({3, length}, length == 33 ? u8 : f64);
    const Tensor places = arange(length, i32, device());
    EXPECT_THAT((Tensors{roll(x, 1, 1) + roll(x, -17, 1), pad(roll(x, 5, 1), {{1, 0}, {3, 20}}),
                         take(x, clip(places - 7, 0, length - 9), 1), roll(x, 40)}),
                MatchesReference())
        << length;
  }
}

TEST_P(OddSizes, AThreadTakesSeveralColumns) {
  for (const int64_t columns : {5, 9, 33, 101, 257}) {
    const Tensor x = input({1201, columns});
    EXPECT_THAT((Tensors{sum(x, 0), argmax(x, 0), var(x, 0)}), MatchesReference()) << columns;
    EXPECT_THAT(cumulative_sum(input({1201, columns}, i32), 0), MatchesReference()) << columns;
  }
}

TEST_P(OddSizes, AWarpScansSeveralRows) {
  for (const int64_t length : {2, 33, 65})
    EXPECT_THAT(cumulative_sum(input({4501, length}, i32), 1), MatchesReference()) << length;
}

TEST_P(OddSizes, LongWindowsAreReducedAcrossTheirPlaces) {
  const Tensor means = mean(sliding_window(input({2, 1001}), {129}, {1}), -1);
  EXPECT_THAT(explain({means}, "sm_90").text(), HasSubstr("columns of 129"));
  EXPECT_THAT(means, MatchesReference());
}

TEST_P(OddSizes, ALaneStacksAllTheComponentsOfAPlace) {
  const Tensor x = input({3, 40'001});
  for (const int64_t count : {2, 3, 4}) {
    Tensors parts;
    for (int64_t i = 0; i < count; ++i) parts.push_back(x + i);
    const Tensor stacked = stack(parts, -1);
    EXPECT_THAT(stacked * 2, MatchesReferenceOnDevice()) << count;
    EXPECT_THAT(scatter_max(input({9, count}), {input({40'001, 1}, i32, 0, 9), none}, stacked[1]),
                MatchesReferenceOnDevice())
        << count;
  }
}

TEST_P(OddSizes, TwoShortAxesLeaveTheLanesToALongOne) {
  const Tensor corners = input({203, 3, 3});
  const Tensor dots = sum(corners * roll(corners, 1, 1), -1);
  EXPECT_THAT(explain({dots}, "cpu").text(), HasSubstr("a lane for each row"));
  EXPECT_THAT(dots, MatchesReference());
}

TEST_P(OddSizes, ARowThatIsNotContiguousIsReducedInLines) {
  for (const int64_t length : {9, 16, 49, 300}) {
    const Tensor x = input({11, 3, length});
    const Tensors results = {x - mean(x, {0, 2}, keepdims), var(x, {0, 2})};
    EXPECT_THAT(explain(results, "cpu").text(), HasSubstr("in lines of " + std::to_string(length)));
    EXPECT_THAT(results, MatchesReference()) << length;
  }
}

TEST_P(OddSizes, CoresMaySplitARowWithinALine) {
  for (const Shape& shape : {Shape{2, 100'004}, Shape{3001, 68}}) {
    const Tensor cropped = input(shape, i32, -99, 99)[{slice(), slice(1, none)}];
    EXPECT_THAT(explain({sum(cropped)}, "cpu").text(),
                HasSubstr("in lines of " + std::to_string(shape[1] - 1) + ", split over"));
    EXPECT_THAT((Tensors{sum(cropped), argmax(cropped), argmin(flip(cropped, 1))}),
                MatchesReferenceOnDevice())
        << shape;
  }
}

TEST_P(OddSizes, ACpuTransposesBeforeItScans) {
  const Tensor sums = cumulative_sum(input({301, 259}, i32).T() + 1, 1);
  EXPECT_THAT(explain({sums}, "cpu").text(), HasSubstr("a scan's lanes would gather it"));
  EXPECT_EQ(explain({max(sums, {1})}, "cpu").kernel_count(), 1);
  EXPECT_EQ(explain({cumulative_sum(input({7, 10'001}).T(), 1)}, "cpu").kernel_count(), 1);
  EXPECT_THAT(sums, MatchesReferenceOnDevice());
}

}  // namespace
}  // namespace braze::test
