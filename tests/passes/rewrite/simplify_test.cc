#include "passes/rewrite/simplify.h"

#include <gtest/gtest.h>

#include "passes/rewrite/cse.h"
#include "tests/support/graphs.h"

namespace braze::test {
namespace {

std::string simplified(std::string_view text) { return listing(passes::simplify(graph_of(text))); }

std::string merged(std::string_view text) {
  return listing(passes::merge_common_nodes(graph_of(text)));
}

TEST(Simplify, DropsWhatDoesNothing) {
  EXPECT_EQ(simplified(R"(
    scalars 0
    %x = f32[4,1] parameter {0, 16, 0}
    %fill = f32[] constant {0}
    %a = f32[4,1] cast %x
    %b = f32[4,1] bitcast %a
    %c = f32[4,1] reshape %b
    %d = f32[4,1] broadcast %c
    %e = f32[4,1] permute %d {0, 1}
    %f = f32[4,1] slice %e {0, 1, 1, -1, 1, -3}
    %g = f32[4,1] roll %f {1, 0}
    %h = f32[4,1] pad %g, %fill {0, 0}
    %i = f32[4,1] concat %h {0}
    %base = f32[4,1] exp %x
    %j = f32[4,1] update %base, %i {-1, 1, 1, -1, 1, 1}
    %k = f32[4,1] cumulative_sum %j {1}
    %l = f32[4,1] mean %k {1}
    return %l)"),
            "scalars 0\n%0 = f32[4,1] parameter {0, 16, 0}\nreturn %0\n");
}

TEST(Simplify, KeepsWhatChangesABit) {
  constexpr std::string_view kGraph = R"(
    %x = f32[4] parameter {0, 16, 0}
    %zero = f32[4] constant {0}
    %sum = f32[4] add %x, %zero
    %product = f32[4] multiply %x, %zero
    %difference = f32[4] subtract %x, %x
    %narrow = f16[4] cast %x
    %wide = f32[4] cast %narrow
    %reversed = f32[4] slice %x {-1, 1, -1}
    %updated = f32[4] update %sum, %x {-1, 1, -1}
    return %sum, %product, %difference, %wide, %reversed, %updated)";
  EXPECT_EQ(simplified(kGraph), listing(kGraph));
}

TEST(Simplify, MergesChainsOfOneView) {
  EXPECT_EQ(simplified(R"(
    %x = i8[2,3,4] parameter {0, 16, 0}
    %r1 = i8[24] reshape %x
    %r2 = i8[6,4] reshape %r1
    %p1 = i8[3,2,4] permute %x {1, 0, 2}
    %p2 = i8[3,4,2] permute %p1 {0, 2, 1}
    %back = i8[2,3,4] permute %p2 {2, 0, 1}
    %b1 = i8[1,2,3,4] broadcast %x
    %b2 = i8[5,2,3,4] broadcast %b1
    %b3 = i8[6,5,2,3,4] broadcast %b2
    return %r2, %p2, %back, %b3)"),
            listing(R"(
    %x = i8[2,3,4] parameter {0, 16, 0}
    %r = i8[6,4] reshape %x
    %p = i8[3,4,2] permute %x {1, 2, 0}
    %b = i8[6,5,2,3,4] broadcast %x
    return %r, %p, %x, %b)"));
}

TEST(Simplify, APermuteOfUnitAxesIsAReshape) {
  EXPECT_EQ(simplified(R"(
    %x = f32[1,3,1,4] parameter {0, 16, 0}
    %p = f32[3,4,1,1] permute %x {1, 3, 2, 0}
    return %p)"),
            listing(R"(
    %x = f32[1,3,1,4] parameter {0, 16, 0}
    %p = f32[3,4,1,1] reshape %x
    return %p)"));
}

TEST(Simplify, AViewOfASplatIsASplat) {
  EXPECT_EQ(simplified(R"(
    scalars 7, 1
    %s = i32[] scalar {0}
    %b = i32[4,6] broadcast %s
    %p = i32[6,4] permute %b {1, 0}
    %c = i32[8] constant {3}
    %r = i32[8] roll %c {0, 1}
    %w = i32[2] slice %r {1, 1, 2}
    return %p, %w)"),
            listing(R"(
    scalars 7, 1
    %p = i32[6,4] scalar {0}
    %w = i32[2] constant {3}
    return %p, %w)"));
}

TEST(Simplify, ComputesBeforeBroadcasting) {
  EXPECT_EQ(simplified(R"(
    scalars 0x3f800000
    %v = bf16[4,1] parameter {0, 16, 0}
    %b = bf16[4,8] broadcast %v
    %c = f32[4,8] cast %b
    %one = f32[4,8] scalar {0}
    %sum = f32[4,8] add %one, %c
    %r = f32[4,8] rsqrt %sum
    return %r)"),
            listing(R"(
    scalars 0x3f800000
    %v = bf16[4,1] parameter {0, 16, 0}
    %c = f32[4,1] cast %v
    %one = f32[4,1] scalar {0}
    %sum = f32[4,1] add %one, %c
    %r = f32[4,1] rsqrt %sum
    %b = f32[4,8] broadcast %r
    return %b)"));
}

TEST(Simplify, LeavesAnOuterProductAtItsFullShape) {
  constexpr std::string_view kGraph = R"(
    %u = f32[4,1] parameter {0, 16, 0}
    %v = f32[8] parameter {1, 16, 0}
    %a = f32[4,8] broadcast %u
    %b = f32[4,8] broadcast %v
    %p = f32[4,8] multiply %a, %b
    return %p)";
  EXPECT_EQ(simplified(kGraph), listing(kGraph));
}

TEST(Simplify, ReductionsOfOneElementKeepTheirNaNs) {
  EXPECT_EQ(simplified(R"(
    %x = f32[4,1] parameter {0, 16, 0}
    %position = i64[4,1] argmax %x {1}
    %e = f32[4,1] sum_exp %x {1}
    %v = f32[4,1] mean_deviation %x {1}
    return %position, %e, %v)"),
            listing(R"(
    %x = f32[4,1] parameter {0, 16, 0}
    %position = i64[4,1] constant {0}
    %d = f32[4,1] subtract %x, %x
    %e = f32[4,1] exp %d
    %v = f32[4,1] subtract %x, %x
    return %position, %e, %v)"));
}

TEST(Simplify, NoNodeReadsAnEmptyValue) {
  EXPECT_EQ(simplified(R"(
    %none = f32[0] parameter {0, 16, 0}
    %x = f32[3] parameter {1, 16, 0}
    %fill = f32[] parameter {2, 16, 0}
    %nowhere = i64[0] iota
    %e = f32[0] exp %none
    %sum = f32[1] sum %e {0}
    %prod = f32[1] prod %e {0}
    %mean = f32[1] mean %e {0}
    %pad = f32[2] pad %e, %fill {1}
    %concat = f32[6] concat %e, %x, %e, %x {0}
    %update = f32[3] update %x, %e {-1, 1, 1}
    %scatter = f32[3] scatter_add %x, %e, %nowhere {-1}
    return %e, %sum, %prod, %mean, %pad, %concat, %update, %scatter)"),
            listing(R"(
    %x = f32[3] parameter {1, 16, 0}
    %fill = f32[] parameter {2, 16, 0}
    %e = f32[0] constant {0}
    %sum = f32[1] constant {0}
    %prod = f32[1] constant {0x3f800000}
    %mean = f32[1] constant {0x7fc00000}
    %pad = f32[2] broadcast %fill
    %concat = f32[6] concat %x, %x {0}
    return %e, %sum, %prod, %mean, %pad, %concat, %x, %x)"));
}

TEST(Simplify, NewNodesStandForTheTracedOperation) {
  const ir::Graph graph = passes::simplify(graph_of(R"(
    %v = f32[1] parameter {0, 16, 0}
    %b = f32[8] broadcast %v
    %e = f32[8] exp %b
    return %e)"));
  const ir::Node& exp = graph[graph[graph.outputs[0]].operands[0]];
  EXPECT_EQ(exp.op, ir::Op::kExp);
  EXPECT_EQ(exp.origin, 2);
}

TEST(Cse, MergesEqualWorkAllTheWayUp) {
  EXPECT_EQ(merged(R"(
    %x = f32[4,4] parameter {0, 16, 0}
    %a = f32[4,4] exp %x
    %b = f32[4,4] exp %x
    %rows_a = f32[4,1] sum %a {1}
    %rows_b = f32[4,1] sum %b {1}
    %columns = f32[1,4] sum %b {0}
    return %rows_a, %rows_b, %columns)"),
            listing(R"(
    %x = f32[4,4] parameter {0, 16, 0}
    %a = f32[4,4] exp %x
    %rows = f32[4,1] sum %a {1}
    %columns = f32[1,4] sum %a {0}
    return %rows, %rows, %columns)"));
}

TEST(Cse, KeepsEqualScalarsAndUnequalBitsApart) {
  constexpr std::string_view kGraph = R"(
    scalars 5, 5
    %a = i32[] scalar {0}
    %b = i32[] scalar {1}
    %zero = f32[] constant {0}
    %minus_zero = f32[] constant {0x80000000}
    %integer_zero = i32[] constant {0}
    return %a, %b, %zero, %minus_zero, %integer_zero)";
  EXPECT_EQ(merged(kGraph), listing(kGraph));
}

TEST(Cse, EqualOffsetsOnOneOperandShareASlotUnderAGuard) {
  EXPECT_EQ(merged(R"(
    scalars 2, 2, 3, 2
    %x = f32[8] parameter {0, 16, 0}
    %y = f32[8] parameter {1, 16, 0}
    %read = f32[4] slice %x {0, 2, 1}
    %written = f32[8] update %x, %read {1, 2, 1}
    %elsewhere = f32[4] slice %x {2, 1, 1}
    %other = f32[4] slice %y {3, 2, 1}
    return %written, %elsewhere, %other)"),
            listing(R"(
    scalars 2, 2, 3, 2
    guard $1 == $0
    %x = f32[8] parameter {0, 16, 0}
    %y = f32[8] parameter {1, 16, 0}
    %read = f32[4] slice %x {0, 2, 1}
    %written = f32[8] update %x, %read {0, 2, 1}
    %elsewhere = f32[4] slice %x {2, 1, 1}
    %other = f32[4] slice %y {3, 2, 1}
    return %written, %elsewhere, %other)"));
}

TEST(DeadCode, ParametersKeepTheirNumbers) {
  EXPECT_EQ(ir::to_string(passes::remove_dead_nodes(graph_of(R"(
    %x = f32[8] parameter {0, 16, 0}
    %y = f32[8] parameter {1, 16, 0}
    %unused = f32[8] add %x, %y
    return %y)"))),
            "%0 = f32[8] parameter {1, 16, 0}\nreturn %0\n");
}

TEST(GraphPasses, TakeChainsTooLongToRecurseOver) {
  ir::Graph graph = graph_of("%x = f32[2,3] parameter {0, 16, 0}\nreturn %x");
  for (int i = 0; i < 100000; ++i) {
    const ir::Type type{ir::DType::kF32, i % 2 == 0 ? ir::Dims{3, 2} : ir::Dims{2, 3}};
    graph.outputs[0] =
        graph.add({.op = ir::Op::kPermute, .type = type, .operands = {i}, .attributes = {1, 0}});
  }
  EXPECT_EQ(listing(passes::merge_common_nodes(passes::simplify(graph))),
            "%0 = f32[2,3] parameter {0, 16, 0}\nreturn %0\n");
}

}  // namespace
}  // namespace braze::test
