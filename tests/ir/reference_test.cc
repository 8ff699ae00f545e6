// The reference judges every other test, so it is held to values worked out elsewhere.
#include "tests/support/reference/reference.h"

#include <gmock/gmock.h>

#include <cmath>

#include "tests/support/graphs.h"
#include "tests/support/reference/arithmetic.h"

namespace braze::test {
namespace {

using ir::DType;
using ::testing::ElementsAre;

Array f32(const std::vector<double>& values) {
  Array array{{DType::kF32, {std::ssize(values)}}};
  for (const double value : values) array.elements.push_back(ir::from_double(value, DType::kF32));
  return array;
}

// The known answers that come with Random123.
TEST(Reference, PhiloxGivesThePublishedVectors) {
  EXPECT_THAT(philox({0, 0, 0, 0}, {0, 0}),
              ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox({~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}),
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Reference, ViewsMoveElementsAsNumPyDoes) {
  const std::vector<Expected> results = interpret(graph_of(R"(
    scalars 1
    %x = i64[2,3] iota
    %nine = i64[] constant {9}
    %transposed = i64[3,2] permute %x {1, 0}
    %corners = i64[2,2] slice %x {-1, 1, -1, -1, 1, -2}
    %rolled = i64[2,3] roll %x {1, 0}
    %padded = i64[2,4] pad %corners, %nine {0, 1}
    %updated = i64[2,3] update %x, %corners {-1, 1, 1, 0, 1, -1}
    %sums = i64[2,3] cumulative_sum %x {1}
    %product = i64[2,2] matmul %x, %transposed
    return %transposed, %corners, %rolled, %padded, %updated, %sums, %product)"),
                                                  {});
  EXPECT_THAT(results[0].array().elements, ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(results[1].array().elements, ElementsAre(5, 3, 2, 0));
  EXPECT_THAT(results[2].array().elements, ElementsAre(1, 2, 0, 4, 5, 3));
  EXPECT_THAT(results[3].array().elements, ElementsAre(9, 5, 3, 9, 9, 2, 0, 9));
  EXPECT_THAT(results[4].array().elements, ElementsAre(0, 3, 5, 3, 0, 2));
  EXPECT_THAT(results[5].array().elements, ElementsAre(0, 1, 3, 3, 7, 12));
  EXPECT_THAT(results[6].array().elements, ElementsAre(5, 14, 14, 50));
}

TEST(Reference, OnlyValuesBehindABadIndexMustFault) {
  const std::vector<Expected> results = interpret(graph_of(R"(
    %table = i64[2] iota
    %indices = i64[3] iota
    %all = i64[3] gather %table, %indices {-1}
    %good = i64[2] slice %all {-1, 1, 1}
    return %all, %good, %table)"),
                                                  {});
  EXPECT_TRUE(results[0].must_fault());
  EXPECT_TRUE(results[1].may_fault && !results[1].must_fault());
  EXPECT_FALSE(results[2].may_fault);
}

TEST(Reference, AllowsTheDocumentedErrorAndNoMore) {
  const std::vector<Expected> results = interpret(graph_of(R"(
    %x = f32[2] parameter {0, 16, 0}
    %negated = f32[2] negate %x
    %exp = f32[2] exp %x
    %one = f32[2] constant {0x3f800000}
    %above = bool[2] less %one, %exp
    return %negated, %exp, %above)"),
                                                  {f32({0, 1})});
  EXPECT_EQ(differences(f32({-0.0, -1}), results[0]), "");
  EXPECT_EQ(differences(f32({0, -1}), results[0]), "1 wrong in f32[2]:\n  [0] is 0, not -0");
  EXPECT_EQ(differences(f32({1 + 4 * 0x1p-23, std::exp(1)}), results[1]), "");
  EXPECT_NE(differences(f32({1 + 5 * 0x1p-23, std::exp(1)}), results[1]), "");
  EXPECT_NE(differences(f32({1, NAN}), results[1]), "");
  EXPECT_EQ(results[2].elements[0].error, kAnything);
  EXPECT_EQ(results[2].elements[1].error, 0);
}

TEST(Reference, SumsOfWholeNumbersAreExact) {
  const ir::Graph graph =
      graph_of("%x = f32[3] parameter {0, 16, 0}\n%s = f32[1] sum %x {0}\nreturn %s");
  EXPECT_EQ(interpret(graph, {f32({1e6, 2, 3})})[0].elements[0].error, 0);
  const Expected cancelled = interpret(graph, {f32({1e8, 1, -1e8})})[0];
  EXPECT_EQ(differences(f32({0}), cancelled), "");
  EXPECT_EQ(differences(f32({1}), cancelled), "");
  EXPECT_NE(differences(f32({1e3}), cancelled), "");
}

}  // namespace
}  // namespace braze::test
