// Products that become kernels for tensor cores, with what fuses into them.
#include "tests/support/errors.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;
using ::testing::Not;

class GeneratedProducts : public DeviceTest {
 protected:
  static void expect_generated(const Tensors& results, const std::string& plan = "product kernel",
                               Location location = Location::current()) {
    const ::testing::ScopedTrace trace(location.file_name(), location.line(), results[0].shape());
    EXPECT_EQ(steps(results), plan);
    EXPECT_THAT(results, IsWithinOnTensorCores(few_roundings(bf16) / 2));
  }
  static void expect_pipelined(const Tensors& results, Location location = Location::current()) {
    EXPECT_THAT(explain(results, "sm_90").text(), HasSubstr("a pipeline of tiles"));
    expect_generated(results, "product kernel", location);
  }
  Tensor weights(int64_t rows, int64_t depth) { return input({rows, depth}, bf16, -0.1, 0.1); }
  static Tensor linear(const Tensor& x, const Tensor& w) { return matmul(x, w.T()); }
};
BRAZE_ON_EVERY_DEVICE(GeneratedProducts);

TEST_P(GeneratedProducts, FewRowsOfAnySizeAndLayout) {
  for (const auto& [rows, columns, depth, dtype] :
       {std::tuple(1, 77, 263, bf16), {3, 40, 512, f16}, {8, 130, 320, bf16}, {16, 23, 257, f16}}) {
    const Tensor x = input({rows, depth}, dtype);
    expect_generated({linear(x, input({columns, depth}, dtype))});
    expect_generated({matmul(x, input({depth, columns}, dtype))});
    expect_generated({matmul(input({columns, depth}, dtype), x.T())});
  }
}

TEST_P(GeneratedProducts, BlocksShareALongDepth) {
  const Tensor y = linear(input({2, 20'011}, bf16), weights(19, 20'011));
  EXPECT_THAT(explain({y}, "sm_90").text(), HasSubstr("split over"));
  expect_generated({y});
}

TEST_P(GeneratedProducts, BatchesAndSlicesAreReadInPlace) {
  expect_generated({matmul(input({3, 2, 256}, bf16), input({3, 256, 40}, bf16))});
  expect_generated({linear(input({2, 3, 256}, bf16), weights(40, 256))});
  expect_generated({linear(input({2, 300}, bf16)[{slice(), slice(3, 263)}],
                           weights(90, 270)[{slice(1, none, 2), slice(5, 265)}])});
}

TEST_P(GeneratedProducts, KeepsSumsForAWiderResult) {
  const Tensor y = matmul(input({2, 256}, bf16), input({256, 50}, bf16), f32);
  EXPECT_EQ(steps({y}), "product kernel");
  EXPECT_THAT(y, IsWithinOnTensorCores(few_roundings(f32)));
}

TEST_P(GeneratedProducts, PackedWeightsAreNeverStored) {
  for (const auto& [rows, dtype] : {std::pair(1, bf16), {8, f16}, {37, bf16}, {100, bf16}}) {
    const Tensor x = input({rows, 256}, dtype);
    const Tensor packed = input({110, 128}, u8, 0, 256);
    const Tensor fields = reshape(stack({packed & 15, packed >> 4}, -1), {110, 4, 64});
    const Tensor scales = input({110, 4, 1}, dtype, 0.01, 0.1);
    expect_generated({linear(x, reshape((fields.astype(dtype) - 8) * scales, {110, 256}))});
    expect_generated(
        {linear(x, input({110, 256}, i8, -128, 128).astype(dtype)) * input({110}, dtype, 0, 0.01)});
    if (rows > 8) continue;
    expect_generated({linear(x, reshape(input({16}, dtype)[fields], {110, 256}))});
    expect_generated({matmul(x, input({256, 110}, i8).astype(dtype))});
    expect_generated({linear(x, input({110, 256}, f8e4m3).astype(dtype))});
  }
}

TEST_P(GeneratedProducts, ANormAndAGateJoinTheirProducts) {
  for (const int rows : {1, 5}) {
    const Tensor h = nn::rms_norm(input({rows, 264}, bf16), input({264}, bf16));
    expect_generated({nn::silu(linear(h, weights(70, 264))) * linear(h, weights(70, 264))});
  }
}

TEST_P(GeneratedProducts, EachLayerOfALongChainIsOneKernel) {
  const Tensor gain = input({256}, bf16);
  const auto layers = [&](const Tensors& in) {
    Tensor x = in[0];
    for (int i = 0; i < 12; ++i) x = x + linear(nn::rms_norm(x, gain), in[1 + i]);
    return Tensors{x};
  };
  Tensors in = {input({1, 256}, bf16)};
  for (int i = 0; i < 12; ++i) in.push_back(weights(256, 256));
  const Program program = compile(layers, in);
  EXPECT_EQ(explain(program, "sm_90").kernel_count(), 12);
  const Tensor expected = [&] {
    const ScopedOption apart(Fuse::no);
    return layers(in)[0].eval();
  }();
  EXPECT_LT(relative_error(program(in)[0], expected), few_roundings(bf16));
}

TEST_P(GeneratedProducts, ProductsOfOneInputShareALaunch) {
  const Tensor x = input({1, 256}, bf16);
  expect_generated({linear(x, weights(128, 256)), linear(x, weights(64, 256))});
}

TEST_P(GeneratedProducts, AResidualAndAReluThatKeepsNaN) {
  Tensor bias = input({70}, bf16);
  bias.set({3}, kNan).eval();
  expect_generated(
      {nn::relu(linear(input({4, 256}, bf16), weights(70, 256)) + bias) + input({4, 70}, bf16)});
}

TEST_P(GeneratedProducts, PaddingHidesWhatIsNotFinite) {
  Tensor x = input({3, 261}, bf16);
  x.set({1, 260}, kInf).eval();
  Tensor w = weights(41, 261);
  w.set({40, 260}, kNan).eval();
  expect_generated({linear(x, w)});
}

TEST_P(GeneratedProducts, TilesReadTheMatricesThatAnIndexPicks) {
  const Tensor experts = tensor({1, 0, 1});
  expect_generated(
      {nn::relu(matmul(input({3, 130, 200}, bf16), input({2, 200, 136}, bf16)[experts]))});
  expect_generated({linear(input({3, 129, 75}, f16), input({2, 131, 75}, f16)[experts])});
  expect_generated({matmul(input({3, 72, 136}, bf16).T(), input({2, 72, 300}, bf16)[experts])});
}

// On the GPU with two SMs, each block takes several tiles, and goes round its rings several times.
TEST_P(GeneratedProducts, APipelineTakesEachLayoutAndRaggedEdges) {
  const auto operand = [&](int64_t rows, int64_t columns, bool is_transposed, DType dtype) {
    return is_transposed ? input({columns, rows}, dtype).T() : input({rows, columns}, dtype);
  };
  for (const auto& [left, right, dtype] : {std::tuple(false, true, bf16), {true, false, f16}}) {
    const Tensor y =
        nn::relu(matmul(operand(264, 200, left, dtype), operand(200, 280, right, dtype)));
    expect_pipelined({y});
  }
  expect_pipelined({tanh(linear(input({37, 1096}, bf16), weights(51, 1096)))});
  expect_pipelined({abs(matmul(input({3, 70, 40}, bf16), input({3, 40, 72}, bf16), f32))});
}

TEST_P(GeneratedProducts, APipelineReadsWindowsInPlaceAndNothingBesideThem) {
  Tensor x = full({90, 160}, kNan, bf16, device());
  x.set({slice(3, 80), slice(16, 91)}, input({77, 75}, bf16)).eval();
  const Tensor window = x[{slice(3, 80), slice(16, 91)}];
  expect_pipelined({nn::relu(linear(window, window))});
}

TEST_P(GeneratedProducts, APipelineFinishesAGateAndAResidual) {
  for (const int rows : {20, 150}) {
    const Tensor x = input({rows, 136}, bf16);
    expect_pipelined({nn::silu(linear(x, weights(152, 136))) * matmul(x, weights(136, 152))});
    expect_pipelined({nn::silu(linear(x, weights(150, 136))) * linear(x, weights(150, 136)) +
                      input({rows, 150}, bf16)});
  }
}

TEST_P(GeneratedProducts, APipelineFollowsANormThatIsStored) {
  const Tensor h = nn::rms_norm(input({24, 1, 256}, bf16), input({256}, bf16));
  const Tensor y = nn::silu(linear(h, weights(72, 256))) * linear(h, weights(72, 256));
  EXPECT_THAT(explain({y}, "sm_90").text(), HasSubstr("a pipeline of tiles"));
  expect_generated({y}, "kernel; product kernel");
}

// One term is not 0, so the product is exact.
TEST_P(GeneratedProducts, AnEpilogueDividesAsTheHardwareDoes) {
  const Tensor sizes = pow(2., input({80, 64}, f32, -150, 128));
  const Tensor dividends = where(input({80, 64}) < 0, 0 * input({80, 64}), sizes).eval();
  const Tensor divisors = (flip(sizes, 0) * input({80, 64})).eval();
  const Tensor one = matmul(eye(32, bf16, device())[{zeros({80}, i64, device())}].eval(),
                            ones({32, 64}, bf16, device()).eval(), f32);
  const Tensor y = one * dividends / divisors;
  EXPECT_EQ(steps({y}), "product kernel");
  EXPECT_THAT(y, MatchesReference());
  EXPECT_THAT(y, HasValues<float>((dividends / divisors).to_vector<float>()));
}

TEST_P(GeneratedProducts, PipelinesOfOneInputShareALaunch) {
  const Tensor x = input({24, 264}, bf16);
  expect_pipelined(
      {linear(x, weights(96, 264)), linear(x, weights(40, 264)), linear(x, weights(24, 264))});
}

TEST_P(GeneratedProducts, APipelineWritesRowsOfAnyLength) {
  for (const int64_t columns : {131, 134, 140})
    expect_pipelined({linear(input({130, 136}, bf16), weights(columns, 136))});
}

TEST_P(GeneratedProducts, LargeOperandsGetAlignedCopies) {
  const auto products = [this](int64_t side) {
    const Tensor x = input({side, side + 3}, bf16);
    return std::vector<Tensors>{{x, weights(side, side + 3).T()},
                                {x, weights(side + 3, side + 1)},
                                {x[{slice(), slice(1, side + 1)}], weights(side, side)},
                                {x.T(), weights(side + 1, side).T()},
                                {reshape(x, {2, side / 2, side + 3}), weights(side + 3, side)}};
  };
  const std::array plans = {"kernel; gemm [704,712] by [712,704]", "kernel; kernel; product kernel",
                            "kernel; gemm [704,704] by [704,704]",
                            "kernel; kernel; gemm [707,704] by [704,712]; kernel",
                            "kernel; kernel; gemm [352,712] by [712,704], 2 times"};
  for (size_t i = 0; const Tensors& operands : products(704)) {
    const Tensor y = matmul(operands[0], operands[1]);
    EXPECT_EQ(steps({y}), plans[i++]);
    EXPECT_LT(relative_error(y, matmul(operands[0].astype(f64), operands[1].astype(f64))), 0x1p-8);
  }
  // The GPU with two SMs pads these too.
  for (const Tensors& operands : products(168))
    EXPECT_THAT(matmul(operands[0], operands[1]), IsWithinOnTensorCores(few_roundings(bf16) / 2));
}

TEST_P(GeneratedProducts, IntegersAreExact) {
  for (const auto& [rows, columns, depth] : {std::tuple(130, 70, 300), {9, 200, 1024}}) {
    const Tensor x = input({rows, depth}, i8, -128, 128);
    const Tensor w = input({columns, depth}, i8, -128, 128);
    for (const Tensor& y : {matmul(x, w.T(), i32) + 1, matmul(x, w.T().eval())}) {
      EXPECT_THAT(steps({y}), ::testing::EndsWith("product kernel"));
      EXPECT_THAT(y, IsWithinOnTensorCores(0));
    }
  }
}

TEST_P(GeneratedProducts, EightBitFloatsAreMultipliedAsTheyAre) {
  for (const DType dtype : {f8e4m3, f8e5m2}) {
    const Tensor y = matmul(input({140, 400}, dtype), input({72, 400}, dtype).T(), bf16);
    EXPECT_THAT(explain({y}, "sm_90").text(), HasSubstr("8-bit operands"));
    expect_pipelined({y * input({72}, bf16)});
  }
}

TEST_P(GeneratedProducts, ExplainGivesTheReasonForEachRoute) {
  const auto report = [](const Tensor& y) { return explain({y}, "sm_90").text(); };
  const Tensor x = input({256, 256}, bf16);
  EXPECT_THAT(report(linear(x, x) + x), HasSubstr("not generated, since fusion would save"));
  EXPECT_THAT(report(sum(exp(linear(x, x)))), HasSubstr("not generated, since fusion would save"));
  EXPECT_THAT(report(exp(linear(x, x))), HasSubstr("its epilogue would need a pass"));
  EXPECT_THAT(report(exp(linear(input({256, 99}, bf16), weights(256, 99)))),
              HasSubstr("multiples of 16 bytes"));
  EXPECT_THAT(report(exp(linear(input({64, 65536}, bf16), weights(32, 65536)))),
              HasSubstr("would lose more time"));
}

TEST_P(GeneratedProducts, LargePlainOnesStayInTheLibrary) {
  const Tensor y = linear(input({256, 256}, bf16), weights(256, 256));
  EXPECT_THAT(steps({y}), ::testing::StartsWith("gemm"));
  EXPECT_THAT(steps({linear(input({2, 256}, bf16), weights(256, 256))}, "sm_75"),
              Not(HasSubstr("product kernel")));
}

}  // namespace
}  // namespace braze::test
