#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <limits>
#include <random>

#include "ir/target.h"
#include "tests/support/graphs.h"
#include "tests/support/reference/reference.h"

namespace braze::test {
namespace {

using ir::DType;
using ::testing::HasSubstr;

constexpr std::string_view kEveryForm = R"(scalars 0x3f000000, 2
guard $0 == 0x3f000000
guard $0 & 0x7f800000 != 0
guard $1 != $0
%0 = f32[4,8] parameter {0, 16, 0}
%1 = f32[4,8] scalar {0}
%2 = f32[4,8] multiply %0, %1
%3 = f32[4,1] sum %2 {1}
%4 = f32[] constant {0xbf800000}
%5 = f32[4,3] slice %2 {-1, 1, 1, 1, 2, -2}
%6 = f32[6,4] pad %5, %4 {1, 0}
%7 = i64[4,3] iota
%8 = f32[4,3] gather %6, %7 {0, -1}
%9 = f32[4,8] scatter_add %2, %8, %7 {0, -1}
%10 = f32[4,4] concat %3, %8 {1}
%11 = f32[4,4] roll %10 {0, 1}
%12 = f32[4,4] permute %11 {1, 0}
%13 = f32[4,8] matmul %12, %9
%14 = f32[4,8] update %13, %5 {-1, 1, 1, 1, 1, 1}
return %3, %14
)";

std::string error_of(const std::string& text) {
  return std::string(ir::parse_graph(text).status().message());
}

TEST(GraphText, PrintsWhatItRead) { EXPECT_EQ(ir::to_string(graph_of(kEveryForm)), kEveryForm); }

TEST(GraphText, TakesNamesCommentsAndAnySpacing) {
  EXPECT_EQ(listing("\n  # a comment\r\n%my_x=i8[ 2 ]parameter{0,1,1} # another\n\treturn %my_x"),
            "%0 = i8[2] parameter {0, 1, 1}\nreturn %0\n");
}

TEST(GraphText, ErrorsNameTheLineAndTheCause) {
  EXPECT_EQ(error_of(""), "line 1: there is no return");
  EXPECT_EQ(error_of("\n%a = f33[] iota"), "line 2: expected a dtype, found 'f33'");
  EXPECT_EQ(error_of("%a = i64[2 iota"), "line 1: expected ']', found 'iota'");
  EXPECT_EQ(error_of("%a = i64[2]"), "line 1: expected an operation, found the end of the line");
  EXPECT_EQ(error_of("%a = i64[2] abs %a"), "line 1: 'a' is not defined");
  EXPECT_EQ(error_of("%a = i64[] iota\n%a = i64[] iota"), "line 2: 'a' is defined twice");
  EXPECT_EQ(error_of("guard $0 == 1"), "line 1: there is no slot $0");
  EXPECT_EQ(error_of("return\nreturn"),
            "line 2: expected nothing after the return, found 'return'");
  EXPECT_THAT(error_of("scalars 18446744073709551616"), HasSubstr("at most 64 bits"));
  EXPECT_THAT(error_of("\x1b[2J"), HasSubstr("found '\\x1b'"));
  EXPECT_THAT(error_of(std::string(ir::kMaxGraphTextBytes + 1, ' ')), HasSubstr("64 MiB"));
  EXPECT_EQ(error_of("\n%a = i64[2] iota\n\n%b = i64[2] exp %a\nreturn %b"),
            "line 4: exp: the operation does not take this dtype: (i64[2]) -> i64[2]");
}

TEST(Verify, NamesTheBrokenRule) {
  const std::string prelude = R"(
    scalars 3, 0x100
    %x = f32[4,6] parameter {0, 16, 0}
    %i = i64[4,6] iota
    %row = f32[1,6] constant {0}
    %none = f32[0,6] constant {0}
    %one = f32[] constant {0}
    %y = )";
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"f32[-1] constant {0}", "negative"},
      {"f32[0,16777216,16777217] constant {0}", "2^48"},
      {"bool[] constant {2}", "do not fit"},
      {"u8[] scalar {1}", "do not fit"},
      {"u8[] scalar {2}", "slot is out of range"},
      {"f32[] parameter {1, 2, 0}", "alignment"},
      {"f32[] parameter {0, 16, 0}", "earlier parameter"},
      {"u32[4] random_bits %i, %i", "u64[]"},
      {"f32[4,6] add %x", "number of operands"},
      {"f32[4,6] add %x, %i", "dtypes differ"},
      {"f32[4,6] add %x, %row", "shape"},
      {"f32[4,6] less %x, %x", "not bool"},
      {"f32[4,6] select %x, %x, %x", "condition"},
      {"f64[4,6] bitcast %x", "size"},
      {"f32[25] reshape %x", "sizes differ"},
      {"f32[8,6] broadcast %x", "does not broadcast"},
      {"f32[4,4] permute %x {0, 0}", "repeated"},
      {"f32[2,6] slice %x {0, 1, 1, -1, 1, 1}", "out of bounds"},
      {"f32[4,3] slice %x {-1, 1, 1, 0, 1, -2}", "out of bounds"},
      {"f32[1,6] slice %x {0, 2, 1, -1, 1, 1}", "multiple"},
      {"f32[1,6] slice %x {0, 1, 0, -1, 1, 1}", "step"},
      {"f32[4,6] update %x, %row {1, 1, 1, -1, 1, 1}", "out of bounds"},
      {"f32[4,6] roll %x {0, 1}", "shift"},
      {"f32[5,6] pad %x, %one {2, 0}", "within"},
      {"f32[6,6] concat %x, %row {0}", "shape"},
      {"f32[4,6] gather %x, %x {-1, 1}", "not an integer"},
      {"f32[4,6] gather %x, %i {-1, -1}", "differ in number"},
      {"f32[4,6] gather %x, %i {1, -1}", "too short"},
      {"f32[4,6] gather %none, %i {-1, 1}", "empty"},
      {"f32[1,1] sum %x {1, 0}", "ascend"},
      {"f32[4] sum %x {1}", "shape"},
      {"f32[1,6] max %none {0}", "empty"},
      {"f32[4,1] argmax %x {1}", "i64"},
      {"f32[4,6] cumulative_sum %x {2}", "axis"},
      {"f32[4,6] piece %row {0, 4}", "within"},
      {"f32[4,6] assemble %x", "not a piece"},
      {"f32[4,6] matmul %x, %x", "inner sizes"},
  };
  for (const auto& [node, rule] : cases) {
    EXPECT_THAT(error_of(prelude + node + "\nreturn %y"),
                ::testing::AllOf(::testing::StartsWith("line 8: "), HasSubstr(rule)))
        << node;
  }
}

// The sanitizers see whether the verifier, or the interpreter after it, leaves its bounds.
TEST(Verify, WhatPassesAfterRandomDamageCanBeRun) {
  constexpr std::array<int64_t, 10> kNumbers = {0, 1, 2, 3, 8, -1, -2, 1000, INT64_MAX, INT64_MIN};
  const ir::Graph whole = graph_of(kEveryForm);
  const Array x{whole[0].type, std::vector<ir::Bits>(32)};
  std::mt19937 random(1);
  int passed = 0;
  for (int round = 0; round < 5000; ++round) {
    ir::Graph graph = whole;
    ir::Node& node = graph.nodes[1 + random() % (graph.size() - 1)];
    const int64_t number = kNumbers[random() % kNumbers.size()];
    const auto damage = [&](auto& list) {
      if (list.empty() || random() % 4 == 0) return list.resize(random() % 4);
      list[random() % list.size()] = number;
    };
    if (round % 5 == 0) damage(node.attributes);
    if (round % 5 == 1) damage(node.operands);
    if (round % 5 == 2) damage(node.type.shape);
    if (round % 5 == 3) damage(graph.scalars);
    if (round % 5 == 4) node.op = ir::kOps[random() % ir::kOps.size()].op;
    if (!ir::verify(graph).ok() || node.op == ir::Op::kScores ||
        (kind(node.op) == ir::OpKind::kLibrary && node.op != ir::Op::kMatmul))
      continue;
    ++passed;
    EXPECT_EQ(interpret(graph, {x})[1].elements.size(), 32);
  }
  EXPECT_THAT(passed, ::testing::AllOf(::testing::Gt(100), ::testing::Lt(2500)));
}

TEST(DType, EveryHalfSurvivesARoundTrip) {
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    for (ir::Bits bits = 0; bits <= 0xffff; ++bits) {
      const double value = ir::to_double(bits, dtype);
      if (std::isnan(value)) continue;
      ASSERT_EQ(ir::from_double(value, dtype), bits);
    }
  }
}

TEST(DType, HalvesRoundOnceToNearestEven) {
  EXPECT_EQ(ir::from_double(2049, DType::kF16), ir::from_double(2048, DType::kF16));
  EXPECT_EQ(ir::from_double(2051, DType::kF16), ir::from_double(2052, DType::kF16));
  EXPECT_EQ(ir::from_double(2049 + 0x1p-30, DType::kF16), ir::from_double(2050, DType::kF16));
  EXPECT_EQ(ir::from_double(65519.9, DType::kF16), 0x7bff);
  EXPECT_EQ(ir::from_double(65520, DType::kF16), 0x7c00);
  EXPECT_EQ(ir::from_double(0x1p-25, DType::kF16), 0);
  EXPECT_EQ(ir::from_double(-0x1.1p-25, DType::kF16), 0x8001);
  EXPECT_EQ(ir::from_int((int64_t{257} << 40) + 1, DType::kBF16),
            ir::from_int(int64_t{258} << 40, DType::kBF16));
}

TEST(DType, FloatsSaturateAndIntegersWrap) {
  EXPECT_EQ(ir::from_double(300, DType::kI8), 127);
  EXPECT_EQ(ir::from_double(-1.5, DType::kU16), 0);
  EXPECT_EQ(ir::from_double(-1.9, DType::kI16), 0xffff);
  EXPECT_EQ(ir::from_double(0x1p63, DType::kI64), INT64_MAX);
  EXPECT_EQ(ir::from_double(0x1p63, DType::kU64), uint64_t{1} << 63);
  EXPECT_EQ(ir::from_double(std::numeric_limits<double>::quiet_NaN(), DType::kI32), 0);
  EXPECT_EQ(ir::from_int(300, DType::kI8), 44);
  EXPECT_EQ(ir::convert(0x80, DType::kI8, DType::kU32), 0xffffff80);
  EXPECT_EQ(ir::from_int(256, DType::kBool), 1);
}

TEST(Target, IsNamedAsNvccNamesIt) {
  EXPECT_EQ(ir::parse_target("sm_90")->name, "sm_90");
  EXPECT_FALSE(ir::parse_target("cpu")->is_simt());
  for (const char* name : {"", "sm_", "sm_91", "sm_90x", "gpu"}) {
    EXPECT_FALSE(ir::parse_target(name).has_value()) << name;
  }
}

}  // namespace
}  // namespace braze::test
