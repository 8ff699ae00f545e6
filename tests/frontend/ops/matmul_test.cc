// matmul's semantics, its routes and its operands' layouts, and the contractions built on it.
#include <cmath>
#include <limits>
#include <thread>

#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

BRAZE_DEVICE_SUITE(Matmul);

TEST_P(Matmul, VectorsAreRowsOnTheLeftAndColumnsOnTheRight) {
  const Tensor m = tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor v = tensor<float>({1, 0, -1});
  EXPECT_EQ(matmul(m, v).shape(), Shape({2}));
  EXPECT_EQ(matmul(v, v).shape(), Shape());
  EXPECT_EQ(matmul(v, input({5, 3, 4})).shape(), Shape({5, 4}));
  EXPECT_THAT(matmul(m, v), HasValues<float>({-2, -2}));
  EXPECT_THAT(matmul(tensor<float>({1, 10}), m), HasValues<float>({41, 52, 63}));
  EXPECT_THAT(matmul(v, v), HasValues<float>({2}));
  EXPECT_THAT(matmul(m, m.T()), HasValues<float>({14, 32, 32, 77}));
}

TEST_P(Matmul, EveryFloatTypeIsOneCall) {
  for (const DType dtype : kProductDTypes) {
    const Tensor y = matmul(input({19, 37}, dtype), input({37, 21}, dtype));
    EXPECT_EQ(steps({y}), "gemm [19,37] by [37,21]");
    EXPECT_THAT(steps({y}, "cpu"), HasSubstr("gemm [19,37] by [37,21]"));
    EXPECT_THAT(y, MatchesReference()) << dtype;
  }
}

TEST_P(Matmul, ADeepBatchOfSmallProductsIsSplitAlongItsDepth) {
  for (const DType dtype : {f32, f64}) {
    const Tensor a = input({3, 17, 4999}, dtype);
    const Tensor even = input({2, 4096, 25}, dtype);
    const Tensor y = matmul(a, input({3, 4999, 25}, dtype));
    EXPECT_THAT(steps({y}), HasSubstr("[17,624] by [624,25]"));
    EXPECT_THAT(y, MatchesReference());
    EXPECT_THAT(matmul(even.T(), even), MatchesReference());
    const Tensor shifted = a[{slice(), slice(), slice(3, none)}];
    EXPECT_THAT(matmul(shifted[1], shifted.T()), MatchesReference());
  }
}

TEST_P(Matmul, MixedTypesArePromoted) {
  const Tensor y = matmul(input({19, 37}, i8), input({37, 21}, f16));
  EXPECT_EQ(y.dtype(), f16);
  EXPECT_THAT(y, MatchesReference());
  EXPECT_EQ(matmul(input({2, 2}, f16), input({2, 2}, bf16)).dtype(), f32);
}

TEST_P(Matmul, AWiderResultKeepsWhatTheOperandsTypeWouldLose) {
  const auto squares = [](double value, DType dtype, DType result) {
    const Tensor a = full({8, 257}, value, dtype, device()).eval();
    return matmul(a, a.T(), result);
  };
  const auto all_are = [](double value, DType dtype) {
    return HasValues(std::vector(64, value), dtype);
  };
  EXPECT_THAT(squares(1, bf16, f32), all_are(257, f32));
  EXPECT_THAT(squares(300, f16, f32), all_are(257 * 90'000, f32));
  EXPECT_THAT(squares(256, f16, bf16), all_are(0x1p24, bf16));
  EXPECT_THAT(squares(4097, f32, f64), all_are(257 * 4097.0 * 4097, f64));
  EXPECT_THAT(squares(-128, i8, i32), all_are(257 * 16'384, i32));
  EXPECT_THAT(squares(255, u8, f32), all_are(257 * 65'025, f32));
  EXPECT_THAT(squares(1, boolean, i32), all_are(257, i32));
  EXPECT_THAT(squares(256, f8e4m3, bf16), all_are(0x1p24, bf16));
  EXPECT_THAT(squares(3, f8e5m2, f32), all_are(257 * 9, f32));
}

TEST_P(Matmul, AResultDTypeIsRoundedToOnce) {
  // 17 is a tie in f8e4m3, and a rounding to bf16 would lose what breaks it.
  const Tensor terms = tensor<float>({16, 1, 0x1p-9}).astype(f8e4m3).eval();
  EXPECT_THAT(matmul(terms, ones_like(terms)), HasValues<float>({18}, f8e4m3));
  const Tensor wide = tensor<float>({257, -256});
  EXPECT_THAT(matmul(wide, ones_like(wide), bf16), HasValues<float>({1}, bf16));
}

TEST_P(Matmul, NarrowOperandsOfAnyResultReachTheLibraryAsHalves) {
  for (const auto& [left, right, result, half] :
       std::vector<std::array<DType, 4>>{{bf16, bf16, f32, bf16},
                                         {f16, f16, f32, f16},
                                         {f8e4m3, f8e5m2, bf16, bf16},
                                         {f8e4m3, f8e4m3, f32, bf16},
                                         {f8e4m3, f8e4m3, f16, f16},
                                         {f16, f8e4m3, f32, f16},
                                         {i8, i8, f32, bf16}}) {
    SCOPED_TRACE(testing::Message() << left << " by " << right << " to " << result);
    const Tensor y = matmul(input({2, 9, 40}, left), input({20, 40}, right).T(), result);
    EXPECT_EQ(y.dtype(), result);
    const ir::Graph graph = plan_for({y}, "sm_90").graph;
    const auto gemm = std::ranges::find(graph.nodes, ir::Op::kGemm, &ir::Node::op);
    ASSERT_NE(gemm, graph.nodes.end());
    EXPECT_EQ(graph[gemm->operands[0]].type.dtype, static_cast<ir::DType>(half));
    EXPECT_THAT(y, MatchesReference());
  }
  // With one row, the weights are converted where they are read.
  const Tensor y = matmul(input({512}, bf16), input({96, 512}, f8e4m3).T(), f32);
  EXPECT_EQ(steps({y}), "product kernel");
  EXPECT_THAT(y, MatchesReference());
}

TEST_P(Matmul, AResultDTypeMustSuitTheOperands) {
  const Tensor whole = input({2, 2}, i8);
  EXPECT_THAT([&] { return matmul(input({2, 2}, bf16), whole, i32); },
              ThrowsError("matmul: cannot give the product of bf16[2,2] and i8[2,2] in i32"));
  EXPECT_THAT([&] { return matmul(whole, whole, boolean); }, ThrowsError("in bool"));
  EXPECT_THAT([&] { return matmul(whole, input({3}, i8), i32); },
              ThrowsError("inner sizes differ: i8[2,2] and i8[3]"));
  EXPECT_THAT([&] { return matmul(whole, whole, static_cast<DType>(99)); }, ThrowsError("dtype"));
  EXPECT_THAT(matmul(input({1, 0}, f16), input({0, 2}, f16), f32), HasValues<float>({0, 0}));
}

TEST_P(Matmul, HalfTypesAccumulateInF32EvenWhenTheInnerAxisIsSplit) {
  const Tensor a = ones({2, 16384}, f16, device());
  EXPECT_THAT(matmul(a, a.T()), HasValues<float>({16384, 16384, 16384, 16384}, f16));
  // Partial sums pass the largest f16, and then cancel.
  const Tensor b = concat({a * 64, a * -64}, 1);
  EXPECT_THAT(matmul(b, abs(b).T()).to_vector<float>(), ElementsAre(0, 0, 0, 0));
}

TEST_P(Matmul, IntegersWrapAndBoolsUseAndAndOr) {
  for (const DType dtype : {boolean, i8, u16, i32, i64}) {
    const Tensor y = matmul(input({17, 20}, dtype), input({20, 18}, dtype));
    EXPECT_EQ(y.dtype(), dtype);
    EXPECT_EQ(steps({y}), "kernel");
    EXPECT_THAT(y, MatchesReference()) << dtype;
  }
  const Tensor many = ones({256}, boolean, device());
  EXPECT_TRUE(matmul(many, many).item<bool>());
}

TEST_P(Matmul, SmallAndThinProductsFuseWithTheirNeighbours) {
  for (const auto& [a, b] : std::vector<std::pair<Shape, Shape>>{
           {{8, 8}, {8, 8}}, {{70, 3}, {3, 90}}, {{90, 70}, {70}}, {{9, 4, 6}, {9, 6, 5}}}) {
    const Tensor y = abs(matmul(input(a) * 2, input(b)));
    EXPECT_EQ(steps({y}), "kernel") << a;
    EXPECT_THAT(y, MatchesReference()) << a;
  }
  EXPECT_THAT(matmul(input({70}, bf16), input({70, 90}, bf16)), MatchesReference());
}

TEST_P(Matmul, EmptySizesGiveZerosOrNothing) {
  EXPECT_THAT(matmul(input({2, 0}), input({0, 3})), HasValues<float>({0, 0, 0, 0, 0, 0}));
  for (const auto& [a, b] : std::vector<std::pair<Shape, Shape>>{
           {{0, 40}, {40, 30}}, {{30, 40}, {40, 0}}, {{0, 30, 40}, {40, 30}}}) {
    EXPECT_THAT(matmul(input(a), input(b)).to_vector<float>(), ElementsAre());
  }
}

TEST_P(Matmul, BatchesBroadcastWithoutCopies) {
  for (const DType dtype : {f32, bf16, f64}) {
    for (const auto& [a, b] : std::vector<std::pair<Shape, Shape>>{{{3, 17, 24}, {3, 24, 16}},
                                                                   {{3, 17, 24}, {24, 16}},
                                                                   {{17, 24}, {3, 24, 16}},
                                                                   {{20, 1, 24}, {24, 16}},
                                                                   {{2, 1, 17, 24}, {3, 24, 16}}}) {
      const Tensor y = matmul(input(a, dtype), input(b, dtype));
      EXPECT_THAT(steps({y}), ::testing::MatchesRegex("gemm [^;]* times"));
      EXPECT_THAT(y, MatchesReferenceOnDevice()) << dtype << a << b;
    }
  }
}

TEST_P(Matmul, ThereMayBeMoreBatchesThanAGridHasRows) {
  const Tensor y = matmul(ones({70000, 2, 3}, f32, device()), ones({70000, 3, 1}, f32, device()));
  EXPECT_THAT(y.eval()[-1].to_vector<float>(), ElementsAre(3, 3));
  EXPECT_EQ(sum(y).item<float>(), 420000);

  // Each product is large enough for the library, and the operands are shared to stay small.
  const Tensor a = input({260, 1, 17, 128}, f32, 0, 1).astype(bf16).astype(f32).eval();
  const Tensor b = input({255, 128, 3}, i32, 0, 3).astype(f32).eval();
  const Tensor listed = matmul(a, b);
  EXPECT_EQ(steps({listed}), "gemm [17,128] by [128,3], 66300 times");
  const Tensor flat = matmul(reshape(a, {-1, 128}), reshape(permute_dims(b, {1, 0, 2}), {128, -1}));
  EXPECT_LT(relative_error(listed, permute_dims(reshape(flat, {260, 17, 255, 3}), {0, 2, 1, 3})),
            few_roundings(f32));
  if (!on_cuda()) return;
  const Tensor rows = reshape(arange(66300 * 3, f32, device()) % 1000, {66300, 3, 1});
  const Tensor wide = broadcast_to(rows, {66300, 3, 512}).eval();
  EXPECT_EQ(relative_error(matmul(wide, ones({66300, 512, 3}, f32, device()).eval()),
                           broadcast_to(rows * 512, {66300, 3, 3})),
            0);
}

TEST_P(Matmul, TransposesAndSlicesAreLayouts) {
  for (const DType dtype : {f32, f16}) {
    const Tensor x = input({41, 43}, dtype);
    const Tensor heads = permute_dims(input({2, 20, 3, 24}, dtype), {0, 2, 1, 3});
    const auto part = [&](int64_t row, int64_t column) {
      return x[{slice(row, row + 20), slice(column, column + 20)}];
    };
    for (const Tensor& y :
         {matmul(x.T(), x), matmul(x, x.T()), matmul(part(0, 0).T(), part(1, 2).T()),
          matmul(part(0, 0), part(8, 8)), matmul(part(3, 1), part(5, 7)),
          matmul(x[slice(none, none, 2)], x.T()), matmul(heads, heads.T())}) {
      EXPECT_THAT(steps({y}), ::testing::MatchesRegex("gemm [^;]*"));
      EXPECT_THAT(y, MatchesReference()) << dtype;
    }
  }
}

TEST_P(Matmul, ViewsThatAreNoMatrixAreCopiedFirst) {
  const Tensor x = input({40, 40});
  const Tensor b = input({20, 24});
  for (const Tensor& a : {x[{slice(), slice(none, none, 2)}], flip(x[{slice(), slice(0, 20)}], 0),
                          broadcast_to(x[{0, slice(0, 20)}], {40, 20})}) {
    EXPECT_EQ(steps({matmul(a, b)}), "kernel; gemm [40,20] by [20,24]");
    EXPECT_THAT(matmul(a, b), MatchesReference());
  }
}

TEST_P(Matmul, AProductMayReplaceItsOwnOperand) {
  Tensor m = tensor<float>({1, 2, 0, 3}, {2, 2});
  m = matmul(m, m);
  EXPECT_THAT(m, HasValues<float>({1, 8, 0, 9}));
  Tensor large = input({40, 40});
  large = matmul(large, large);
  EXPECT_THAT(large, MatchesReferenceInPlace());
  large += matmul(large, large);
  EXPECT_THAT(large, MatchesReferenceInPlace());
}

TEST_P(Matmul, ThreadsShareTheLibraries) {
  const Tensor a = input({48, 48}, i32, -4, 4).astype(f32).eval();
  const std::vector<float> once = matmul(a, a).to_vector<float>();
  std::vector<std::jthread> threads;
  for (const int k : {1, 2, 3}) {
    threads.emplace_back([&, k] {
      std::vector<float> expected = once;
      for (float& value : expected) value *= static_cast<float>(k);
      for (int round = 0; round < 200; ++round) {
        ASSERT_EQ(matmul(a * k, a).to_vector<float>(), expected);
      }
    });
  }
}

TEST_P(Matmul, MistakesAreNamed) {
  const Tensor a = input({64, 128});
  const auto multiply = [&](const Shape& shape) {
    return [=] { (void)matmul(a, zeros(shape, f32, device())); };
  };
  EXPECT_THAT(multiply({256, 10}),
              ThrowsError("matmul: inner sizes differ: f32[64,128] and f32[256,10]"));
  EXPECT_THAT(multiply({256, 10}), ThrowsError("matmul_test.cc:"));
  EXPECT_THAT(multiply({}), ThrowsError("an operand has no axes"));
  EXPECT_THAT([&] { (void)matmul(input({2, 3, 3}), input({4, 3, 3})); },
              ThrowsError("the batch axes do not broadcast"));
  EXPECT_THAT([&] { (void)matmul(a, a.T(), static_cast<Precision>(9)); }, ThrowsError("recision"));
}

// On a CPU these are oneDNN's, in several tiles, where it is installed.
TEST_P(Matmul, LargeBf16ProductsInEveryLayout) {
  const auto whole = [&](const Shape& shape) {
    return input(shape, DType::i8, -3, 4).astype(DType::bf16).eval();
  };
  const Tensor addend = whole({2, 300, 270}).astype(DType::f32).eval();
  for (const Tensor& a : {whole({2, 300, 37}), whole({37, 310}).T()[slice(3, 303)]}) {
    for (const Tensor& b : {whole({37, 270}), whole({2, 270, 37}).T()}) {
      const Tensor exact = matmul(a.astype(DType::f64), b.astype(DType::f64)).eval();
      EXPECT_EQ(relative_error(matmul(a, b), exact.astype(DType::bf16)), 0);
      EXPECT_EQ(relative_error(2 * matmul(a, b, DType::f32) - addend, 2 * exact - addend), 0);
    }
  }
  Tensor spoilt = whole({300, 37});
  spoilt.set({299, 36}, kNan).eval();
  EXPECT_EQ(sum(isnan(matmul(spoilt, whole({37, 270})))).item<int64_t>(), 270);
}

BRAZE_DEVICE_SUITE(Contractions);

TEST_P(Contractions, VecdotAndOuter) {
  const Tensor m = tensor<int>({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor v = tensor<int>({1, 0, -2});
  EXPECT_THAT(vecdot(m, v), HasValues<int>({-5, -8}));
  EXPECT_THAT(vecdot(m, m, -2), HasValues<int>({17, 29, 45}));
  EXPECT_THAT(outer(tensor<int>({1, 10}), v), HasValues<int>({1, 0, -2, 10, 0, -20}));
  EXPECT_THAT(matrix_transpose(m), HasValues<int>({1, 4, 2, 5, 3, 6}));
  EXPECT_THAT([&] { (void)vecdot(m, m.T()); }, ThrowsError("vecdot: the vectors' lengths differ"));
  EXPECT_THAT([&] { (void)vecdot(m, v, 0); }, ThrowsError("the axis has to be negative"));
  EXPECT_THAT([&] { (void)outer(m, v); }, ThrowsError("outer: needs vectors"));
}

TEST_P(Contractions, Tensordot) {
  const Tensor a = reshape(arange(60, i32, device()), {3, 4, 5});
  const Tensor b = reshape(arange(24, i32, device()), {4, 3, 2});
  EXPECT_THAT(tensordot(a, b, {1, 0}, {0, 1}),
              HasValues<int>({4400, 4730, 4532, 4874, 4664, 5018, 4796, 5162, 4928, 5306}));
  EXPECT_THAT(tensordot(a[0], a[0]), HasValues<int>({2470}));
  EXPECT_EQ(tensordot(a, b, 0).shape(), Shape({3, 4, 5, 4, 3, 2}));
  EXPECT_EQ(steps({tensordot(input({20, 5, 6}), input({5, 6, 22}))}), "gemm [20,30] by [30,22]");
  EXPECT_THAT([&] { (void)tensordot(a, b); }, ThrowsError("the contracted axes differ"));
  EXPECT_THAT([&] { (void)tensordot(a, b, 4); }, ThrowsError("cannot contract 4 axes"));
}

TEST_P(Contractions, EinsumOfOneOperand) {
  const Tensor m = reshape(arange(9, i32, device()), {3, 3});
  EXPECT_THAT(einsum("ii", {m}), HasValues<int>({12}));
  EXPECT_THAT(einsum("ii->i", {m}), HasValues<int>({0, 4, 8}));
  EXPECT_THAT(einsum("ij->j", {m}), HasValues<int>({9, 12, 15}));
  EXPECT_THAT(einsum("ji", {m}), HasBitsOf(m.T()));
  EXPECT_THAT(einsum("i...i->...i", {reshape(arange(12, i32, device()), {2, 3, 2})}),
              HasValues<int>({0, 7, 2, 9, 4, 11}));
}

TEST_P(Contractions, EinsumOfSeveralOperands) {
  const Tensor a = input({2, 3, 4}, i64);
  const Tensor b = input({2, 4, 5}, i64);
  const Tensor v = input({5}, i64);
  EXPECT_THAT(einsum("bij, bjk -> kib", {a, b}), HasBitsOf(permute_dims(matmul(a, b), {2, 1, 0})));
  EXPECT_THAT(einsum("...ij,...jk", {a, b[slice(0, 1)]}), HasBitsOf(matmul(a, b[0])));
  EXPECT_THAT(einsum("bij,bjk,k->i", {a, b, v}), HasBitsOf(sum(matmul(matmul(a, b), v), 0)));
  EXPECT_THAT(einsum("i,j", {v, v}), HasBitsOf(outer(v, v)));
  EXPECT_THAT(einsum(",i", {v[0], v}), HasBitsOf(v[0] * v));
  const Tensor q = input({2, 20, 3, 24});
  EXPECT_EQ(steps({einsum("bqhd,bkhd->bhqk", {q, q})}), "gemm [20,24] by [24,20], 6 times");
}

TEST_P(Contractions, EinsumNamesMistakes) {
  const Tensor m = input({2, 3});
  const auto with = [&](const char* subscripts) {
    return [=] { (void)einsum(subscripts, {m, m}); };
  };
  EXPECT_THAT(with("ij"), ThrowsError("has 1 operands, but 2 were given"));
  EXPECT_THAT(with("ij,jk"), ThrowsError("has extent 2, and another with its subscript has 3"));
  EXPECT_THAT(with("ijk,ij"), ThrowsError("does not fit the rank of f32[2,3]"));
  EXPECT_THAT(with("i1,ij"), ThrowsError("subscripts are letters"));
  EXPECT_THAT(with("ij,ij->ii"), ThrowsError("a subscript twice"));
  EXPECT_THAT(with("...j,...j->j"), ThrowsError("lacks the operands'"));
}

}  // namespace
}  // namespace braze::test
