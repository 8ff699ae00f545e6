// What goes into a product's call: epilogues, other products, and a lower precision.
#include <cmath>
#include <fstream>
#include <limits>
#include <sstream>

#include "frontend/trace/evaluate.h"
#include "frontend/trace/to_graph.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

class Epilogues : public DeviceTest {
 protected:
  static constexpr std::string_view kCall = "gemm [24,40] by [40,32]";

  Tensor product(DType dtype = f32) {
    return matmul(input({24, 40}, dtype, -1, 1), input({40, 32}, dtype, -1, 1));
  }
  // `rest` is what the plan has after the bare product, on a GPU that leaves those to the library.
  static void expect(const Tensor& y, const std::string& rest,
                     Location location = Location::current()) {
    const ::testing::ScopedTrace trace(location.file_name(), location.line(), y.dtype());
    EXPECT_EQ(steps({y}, "sm_80"), std::string(kCall) + rest);
    EXPECT_THAT(y, IsWithin(few_roundings(y.dtype())));
  }
};
BRAZE_ON_EVERY_DEVICE(Epilogues);

TEST_P(Epilogues, ScalesAndSumsAreAlphaAndBeta) {
  for (const DType dtype : kProductDTypes) {
    const Tensor c = input({24, 32}, dtype);
    expect(product(dtype) / 7, ", scaled");
    expect(c + product(dtype), ", accumulated");
    expect(0.5 * c - 3 * product(dtype), ", scaled, accumulated");
  }
  const Tensor c = input({30, 50});
  expect(-product(), ", scaled");
  expect(product() - c[{slice(2, 26), slice(3, 35)}], ", accumulated");
  expect(product() + input({32, 24}).T(), "; kernel");
  expect(product() + exp(input({24, 32})), "; kernel");
  EXPECT_EQ(steps({input({24, 32}) + product() / 3}, "cpu"),
            std::string(kCall) + ", scaled, accumulated");
}

TEST_P(Epilogues, ABiasFoldsButReluDoesNot) {
  for (const DType dtype : {f16, bf16, f32}) {
    const Tensor bias = input({33}, dtype);
    expect(product(dtype) + bias[slice(0, 32)], ", plus a bias");
    expect(nn::relu(product(dtype)), "; kernel");
    expect(nn::relu(product(dtype) * 0.5 + bias[slice(1, 33)] + input({24, 32}, dtype)),
           ", scaled, accumulated, plus a bias; kernel");
  }
  expect(nn::relu(product(f64) + input({32}, f64)), "; kernel");
  expect(product() + input({24, 1}), "; kernel");
}

TEST_P(Epilogues, TanhGeluFoldsInHalfTypesHoweverItIsSpelt) {
  for (const DType dtype : {f16, bf16}) {
    expect(nn::gelu_tanh(product(dtype)), ", then GELU");
    expect(nn::gelu_tanh(product(dtype) + input({32}, dtype)), ", plus a bias, then GELU");
    const Tensor x = product(dtype);
    expect(0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * pow(x, 3)))), ", then GELU");
  }
  const Tensor x = product(f16);
  expect(0.5 * x * (1 + tanh(0.7978845608 * (x + 0.05 * x * x * x))), "; kernel");
  expect(nn::gelu(product(bf16)), "; kernel");
  expect(nn::gelu_tanh(product()), "; kernel");
}

TEST_P(Epilogues, BatchesTakeThemToo) {
  const Tensor x = input({3, 24, 40}, bf16);
  for (const Tensor& w : {input({40, 32}, bf16), input({3, 40, 32}, bf16)}) {
    expect(nn::gelu_tanh(matmul(x, w) + input({32}, bf16)), ", 3 times, plus a bias, then GELU");
    expect(matmul(x, w) + input({24, 32}, bf16), ", 3 times, accumulated");
  }
  expect(matmul(input({2, 1, 24, 40}), input({3, 40, 32})) * 2 + input({3, 24, 32}),
         ", 6 times, scaled, accumulated");
}

TEST_P(Epilogues, AnMlpIsTwoCalls) {
  const Tensor hidden = nn::gelu_tanh(product(bf16) + input({32}, bf16));
  expect(matmul(hidden, input({32, 16}, bf16)) + input({16}, bf16),
         ", plus a bias, then GELU; gemm [24,32] by [32,16], plus a bias");
}

TEST_P(Epilogues, AProductThatIsReadTwiceIsStoredAsItIs) {
  const Tensor p = product();
  const Tensors both = {p, p * 2};
  EXPECT_EQ(steps(both), std::string(kCall) + "; kernel");
  EXPECT_THAT(both, MatchesReference());
}

TEST_P(Epilogues, NaNsAndInfinitiesSurvive) {
  for (const DType dtype : {f32, bf16, f16}) {
    Tensor a = input({24, 40}, dtype, -1, 1);
    a.set({3, 5}, kNaN).eval();
    Tensor c = input({24, 32}, dtype);
    c.set({7, 7}, kInf).eval();
    const Tensor b = input({40, 32}, dtype, -1, 1);
    expect(nn::relu(matmul(a, b) + input({32}, dtype)), ", plus a bias; kernel");
    if (dtype != f32) expect(nn::gelu_tanh(matmul(a, b)), ", then GELU");
    // The plans for moderate factors must not serve the others.
    expect(matmul(a, b) * 2 + c * 3, ", scaled, accumulated");
    expect(matmul(a, b) * 2 + c * 0, ", scaled; kernel");
    expect(matmul(a, b) * 0 + c * 3, "; kernel");
    expect(matmul(a, b) * kInf, "; kernel");
  }
}

// cuBLASLt picks among families of kernels by type, size and alignment, and each has its own
// epilogue.
TEST_P(Epilogues, ActivationsKeepNaNAtEverySize) {
  for (const DType dtype : {f32, bf16, f16}) {
    for (const int k : {35, 256, 8192}) {
      for (const auto& [m, n] : {std::pair{1, 512}, {33, 33}, {34, 130}, {2048, 2048}}) {
        if (!on_cuda() && int64_t{m} * n * k > 1 << 20) continue;
        const Tensor a = full({m, k}, kNaN, dtype, device()).eval();
        const Tensor b = ones({k, n}, dtype, device()).eval();
        for (const Tensor& y :
             {nn::relu(matmul(a, b) + b[0]), nn::gelu_tanh(matmul(a, b) + b[0])}) {
          EXPECT_TRUE(all(isnan(y.eval())).item<bool>())
              << dtype << " " << m << " " << n << " " << k;
        }
      }
    }
  }
}

TEST_P(Epilogues, AccumulatingIsOneCallInPlaceAndANewDivisorPlansNothing) {
  const Tensor a = ones({64, 32}, f32, device()).eval();
  const ir::Plan plan = plan_for({input({64, 64}) + matmul(a, a.T()) / 5000}, "sm_90");
  Tensor c = zeros({64, 64}, f32, device()).eval();
  const auto address_of = [](const Tensor& x) { return frontend::stored(x).buffer.data(); };
  const std::byte* address = address_of(c);
  const Stats before = stats(device());
  for (const int n : {1, 2, 4, 8, 16}) {
    c += matmul(a, a.T()) / n;
    const std::vector<ir::Bits> scalars = frontend::to_graph({c}).graph.scalars;
    for (const ir::Guard& guard : plan.graph.guards) EXPECT_TRUE(guard.holds(scalars)) << n;
    EXPECT_EQ(address_of(c), address);
  }
  const Stats after = stats(device());
  EXPECT_EQ(after.library_calls - before.library_calls, on_opencl() ? 0 : 5);
  EXPECT_EQ(after.kernels_launched - before.kernels_launched, on_opencl() ? 5 : 0);
  EXPECT_THAT(c.to_vector<float>(), ::testing::Each(62));
}

TEST_P(Epilogues, AnAddendThatIsStillHeldKeepsItsValue) {
  const Tensor c = input({24, 32});
  const std::vector<float> before = c.to_vector<float>();
  expect(c + product(), ", accumulated");
  EXPECT_EQ(c.to_vector<float>(), before);
}

class Batching : public DeviceTest {
 protected:
  Tensors products(int count, const Shape& a, const Shape& b, DType dtype = f32) {
    Tensors all;
    for (int i = 0; i < count; ++i) all.push_back(matmul(input(a, dtype), input(b, dtype)));
    return all;
  }
};
BRAZE_ON_EVERY_DEVICE(Batching);

TEST_P(Batching, AHundredSeparateProductsAreOneCall) {
  Tensors all;
  Tensors left;
  Tensors right;
  for (int i = 0; i < 100; ++i) {
    all.push_back(matmul(left.emplace_back(input({50, 50})), right.emplace_back(input({50, 50}))));
  }
  EXPECT_EQ(steps(all), "100 x gemm [50,50] by [50,50]");
  // A GPU takes so small a batch in a generated kernel. OpenCL passes 8 products at least.
  const int kernels = on_opencl() ? explain(all).kernel_count() : on_gpu() ? 1 : 0;
  EXPECT_LE(kernels, 13);
  const Stats before = stats(device());
  eval(all);
  EXPECT_EQ(stats(device()).library_calls, before.library_calls + (on_gpu() ? 0 : 1));
  EXPECT_EQ(stats(device()).kernels_launched, before.kernels_launched + kernels);
  for (int i = 0; i < 100; ++i) {
    EXPECT_LT(relative_error(all[i], matmul(left[i], right[i])), few_roundings(f32));
  }
}

TEST_P(Batching, EveryTypeAndSizeIsBatched) {
  for (const DType dtype : kProductDTypes) {
    for (const auto& [a, b] : std::vector<std::pair<Shape, Shape>>{
             {{17, 33}, {33, 35}}, {{8, 136}, {136, 24}}, {{2, 16, 24}, {2, 24, 24}}}) {
      const Tensors all = products(3, a, b, dtype);
      EXPECT_THAT(steps(all), ::testing::MatchesRegex("3 x gemm [^;]*"));
      EXPECT_THAT(all, MatchesReferenceOnDevice()) << dtype << a;
    }
  }
}

TEST_P(Batching, ThereMayBeMoreProductsThanOneLaunchTakes) {
  const Tensor a = input({600, 17, 17}, i32, -4, 4).astype(f32).eval();
  Tensors all;
  for (int i = 0; i < 600; ++i) all.push_back(matmul(a[i], a[i].T()));
  eval(all);
  const std::vector<float> expected = matmul(a, a.T()).to_vector<float>();
  for (int i = 0; i < 600; ++i) {
    ASSERT_TRUE(
        std::ranges::equal(all[i].to_vector<float>(), std::span(expected).subspan(i * 289, 289)))
        << i;
  }
}

TEST_P(Batching, EachProductKeepsItsOwnFactorsAndAddend) {
  for (const Shape& shape : {Shape{20, 20}, Shape{136, 24}}) {
    Tensors all;
    for (const double scale : {2.0, 2.0, 3.0, -1.5, 2.0}) {
      all.push_back(matmul(input(shape).T(), input(shape)) * scale + input({shape[1], shape[1]}));
    }
    EXPECT_THAT(steps(all), ::testing::MatchesRegex("5 x gemm [^;]*, scaled, accumulated"));
    EXPECT_THAT(all, MatchesReferenceInPlace());
  }
}

TEST_P(Batching, ManySmallLayersShareOneCallAndOneKernel) {
  Tensors all = products(6, {20, 20}, {20, 20});
  for (Tensor& y : all) y = nn::relu(y + input({20}));
  EXPECT_EQ(steps(all), "6 x gemm [20,20] by [20,20]; kernel");
  EXPECT_THAT(all, MatchesReference());
}

TEST_P(Batching, DependentAndUnlikeProductsStayApart) {
  const Tensors first = products(2, {20, 20}, {20, 20});
  const Tensors all = {matmul(first[0], first[1]), matmul(input({20, 21}), input({21, 20}))};
  EXPECT_EQ(plan_for(all, "sm_90").steps.size(), 3);
  EXPECT_THAT(all, MatchesReference());
}

BRAZE_DEVICE_SUITE(Precisions);

TEST_P(Precisions, TheDefaultIsFullF32) {
  const Tensor y = matmul(full({128, 128}, 1 + 0x1p-12, f32, device()), eye(128, f32, device()));
  EXPECT_THAT(y.to_vector<float>(), ::testing::Each(1 + 0x1p-12));
}

TEST_P(Precisions, AModeIsChosenPerCallOrPerScopeAndOnlyForF32OnAGpu) {
  const Tensor a = input({24, 24});
  Tensor scoped;
  {
    const ScopedOption option(Precision::tf32);
    scoped = matmul(a, a);
    EXPECT_EQ(steps({matmul(a, a, Precision::full)}), "gemm [24,24] by [24,24]");
    EXPECT_EQ(steps({matmul(input({24, 24}, f64), input({24, 24}, f64))}),
              "gemm [24,24] by [24,24]");
  }
  EXPECT_EQ(steps({scoped}), "gemm [24,24] by [24,24], in TF32");
  for (const char* target : {"cpu", "sm_75"}) {
    EXPECT_EQ(steps({scoped}, target), "gemm [24,24] by [24,24]");
  }
  EXPECT_EQ(steps({matmul(a, a)}), "gemm [24,24] by [24,24]");
  EXPECT_THAT(steps({matmul(a, a, Precision::split_bf16)}),
              ::testing::EndsWith("kernel; gemm [24,72] by [72,24]"));
}

TEST_P(Precisions, EachModeHasItsDocumentedError) {
  const Tensor a = input({256, 1000});
  const Tensor b = input({1000, 192});
  const Tensor exact = matmul(a.astype(f64), b.astype(f64)).eval();
  EXPECT_LT(relative_error(matmul(a, b), exact), 1e-6);
  EXPECT_LT(relative_error(matmul(a, b, Precision::split_bf16), exact), 1e-5);
  EXPECT_LT(relative_error(matmul(a, b, Precision::tf32), exact), 1e-3);
}

TEST_P(Precisions, SplitProductsKeepRangeLayoutsAndEpilogues) {
  const ScopedOption split(Precision::split_bf16);
  Tensor a = input({21, 37});
  const Tensor b = input({37, 19});
  EXPECT_THAT(matmul(a * 1e30, b * 1e-25), IsWithin(1e-5));
  EXPECT_THAT(matmul(input({2, 37, 21}).T(), b), IsWithin(1e-5));
  EXPECT_THAT(nn::relu(matmul(a, b) / 3 + input({21, 19}) + input({19})), IsWithin(1e-5));
  EXPECT_THAT((Tensors{matmul(a, b), matmul(input({21, 37}), b)}), IsWithin(1e-5));
  a.set({2, 3}, kInf).set({4, 4}, kNaN).eval();
  EXPECT_THAT(matmul(a, b), IsWithin(1e-5));
}

BRAZE_DEVICE_SUITE(Libraries);

bool is_loaded(std::string_view library) {
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find(library) != std::string::npos;
}

TEST_P(Libraries, AreLoadedOnlyByTheFirstProductThatNeedsThem) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a fresh process
  const auto program = [this] {
    const Tensor x = input({32, 32});
    (void)sum(nn::softmax(x) + matmul(x, x[0])).item<float>();
    if (is_loaded("libcublas") || is_loaded("libcudnn") || is_loaded("libcusolver")) return 1;
    (void)matmul(x, x).to_vector<float>();
    return is_loaded("libcublasLt") == on_cuda() && !is_loaded("libcudnn") ? 0 : 2;
  };
  EXPECT_EXIT(std::_Exit(program()), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace braze::test
