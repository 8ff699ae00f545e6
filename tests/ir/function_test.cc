// Sub-graphs, and nodes with several results.
#include "ir/function.h"

#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
#include "ir/graph_key.h"
#include "tests/support/graphs.h"

namespace braze::test {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kNestedCalls = R"(source 0 twice "2 * x\n"
function 0 scale {
  scalars 0
  %0 = f32[4] parameter {0, 16, 0}
  %1 = f32[4] scalar {0}
  %2 = f32[4] multiply %0, %1
  %3 = f32[4] custom %2 {0}
  return %3
}
function 1 split {
  scalars 0, 0
  %0 = f32[4] parameter {0, 16, 0}
  %1 = f32[4] call %0 {0, 1}
  %2 = f32[2] slice %1 {0, 1, 1}
  return %2, %0
}
scalars 0x40400000, 2
%0 = f32[4] parameter {0, 16, 0}
%1 = (f32[2], f32[4]) call %0 {1, 1, 0}
%2 = f32[2] result %1 {0}
%3 = f32[4] result %1 {1}
return %3, %2
)";

std::string refusal_of(const std::string& text) {
  return std::string(ir::parse_graph(text).status().message());
}

std::string changed(std::string_view from, std::string_view to) {
  std::string text(kNestedCalls);
  return text.replace(text.find(from), from.size(), to);
}

TEST(Functions, PrintAsTheyWereRead) {
  EXPECT_EQ(ir::to_string(graph_of(kNestedCalls)), kNestedCalls);
}

TEST(Functions, InlineWithTheCallersOperandsSlotsAndOrigin) {
  const ir::Graph inlined = ir::inline_calls(graph_of(kNestedCalls));
  EXPECT_EQ(listing(inlined), listing(R"(
    source 0 twice "2 * x\n"
    scalars 0x40400000, 2
    %x = f32[4] parameter {0, 16, 0}
    %three = f32[4] scalar {0}
    %scaled = f32[4] multiply %x, %three
    %twice = f32[4] custom %scaled {0}
    %end = f32[2] slice %twice {1, 1, 1}
    return %x, %end)"));
  EXPECT_EQ(inlined.nodes.back().origin, 1);
}

TEST(Functions, AreInTheKeyButTheValuesOfSlotsAreNot) {
  const support::Digest key = ir::key_of(graph_of(kNestedCalls));
  EXPECT_EQ(ir::key_of(graph_of(changed("0x40400000, 2", "0, 1"))), key);
  EXPECT_NE(ir::key_of(graph_of(changed("multiply", "add"))), key);
  EXPECT_NE(ir::key_of(graph_of(changed("2 * x", "3 * x"))), key);
}

TEST(Functions, AreVerifiedWithEachCallsNumbers) {
  EXPECT_THAT(refusal_of(changed("0x40400000, 2", "0x40400000, 3")),
              HasSubstr("in split, %2: slice"));
  EXPECT_THAT(refusal_of(changed("{1, 1, 0}", "{1, 1}")), HasSubstr("the number of slots"));
  EXPECT_THAT(refusal_of(changed("call %0 {0, 1}", "call %0 {1, 1}")),
              HasSubstr("no earlier function"));
  EXPECT_THAT(refusal_of(changed("(f32[2], f32[4])", "(f32[2], f64[4])")),
              HasSubstr("the results are not"));
}

TEST(Functions, ThatNestTooDeeplyOrStandForTooMuchAreRefused) {
  const auto tower = [](int height, int calls) {
    std::string text = "function 0 f {\n%0 = f32[] parameter {0, 16, 0}\nreturn %0\n}\n";
    for (int level = 1; level <= height; ++level) {
      if (level < height) absl::StrAppend(&text, "function ", level, " f {\n");
      text += "%0 = f32[] parameter {0, 16, 0}\n";
      for (int i = 0; i < calls; ++i)
        absl::StrAppend(&text, "%", i + 1, " = f32[] call %", i, " {", level - 1, "}\n");
      absl::StrAppend(&text, "return %", calls, level < height ? "\n}\n" : "\n");
    }
    return text;
  };
  EXPECT_EQ(refusal_of(tower(ir::kMaxCallDepth, 1)), "");
  EXPECT_THAT(refusal_of(tower(ir::kMaxCallDepth + 1, 1)), HasSubstr("calls nest more than"));
  EXPECT_THAT(refusal_of(tower(20, 10)), HasSubstr("the calls stand for more than"));
}

TEST(SeveralResults, AreReadOnlyThroughAResult) {
  const std::string qr = "%a = f32[3,3] parameter {0, 16, 0}\n%qr = (f32[3,3], f32[3,3]) qr %a\n";
  EXPECT_EQ(refusal_of(qr + "%q = f32[3,3] result %qr {1}\nreturn %q"), "");
  EXPECT_THAT(refusal_of(qr + "return %qr"), HasSubstr("an output is one result"));
  EXPECT_THAT(refusal_of(qr + "%y = f32[3,3] exp %qr\nreturn %y"),
              HasSubstr("a result, and nothing else"));
  EXPECT_THAT(refusal_of(qr + "%y = f32[3,3] result %qr {2}\nreturn %y"),
              HasSubstr("line 3: result"));
  EXPECT_THAT(refusal_of(qr + "%y = (f32[3,3], f32[3,3]) exp %a\nreturn %a"),
              HasSubstr("the number of results"));
}

// The counts in a node's header have 16 bits.
TEST(GraphKeys, HoldAnyNumberOfOperands) {
  constexpr int kOperands = 70'000;
  ir::GraphKey key;
  key.add_node(ir::Op::kIota, ir::DType::kI64, {1}, 0, 0);
  uint64_t* words = key.add_node(ir::Op::kConcat, ir::DType::kI64, {kOperands}, kOperands, 1);
  std::fill_n(words, kOperands + 1, 0);
  key.add_output(1);
  const support::Digest digest = key.finish(0);
  EXPECT_EQ(key.graph()[1].operands.size(), kOperands);
  EXPECT_EQ(ir::verify(key.graph()), absl::OkStatus());
  EXPECT_EQ(ir::key_of(key.graph()), digest);
}

}  // namespace
}  // namespace braze::test
