// The gradients of attention, however it is written, as kernels that store no scores.
#include "tests/frontend/transforms/checks.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;
using ::testing::Not;

class ScoreProducts : public DeviceTest {
 protected:
  using Attend = std::function<Tensor(const Tensor& q, const Tensor& k, const Tensor& v)>;

  void make_inputs(int64_t heads, int64_t queries, int64_t keys, int64_t size, DType dtype = f16) {
    x_ = {input({heads, queries, size}, dtype, -1, 1), input({heads, keys, size}, dtype),
          input({heads, keys, size}, dtype)};
    g_ = input({heads, queries, size}, dtype);
    key_ = arange(keys, i32, device());
    query_ = arange(queries, i32, device())[{slice(), newaxis}];
  }

  static Tensors results(const Attend& attend, const Tensors& x, const Tensor& g) {
    const auto [values, gradients] =
        vjp([&](const Tensors& in) { return Tensors{attend(in[0], in[1], in[2])}; }, x, {g});
    return {values[0], gradients[0], gradients[1], gradients[2]};
  }

  // Gives the number of kernels with scores.
  int expect_fused(const Attend& attend, Location location = Location::current()) {
    const ::testing::ScopedTrace trace(location.file_name(), location.line(), g_.shape());
    const Tensors y = results(attend, x_, g_);
    for (const std::string& plan : {steps(y), steps({y[1], y[2], y[3]})})
      EXPECT_THAT(plan, ::testing::AllOf(Not(HasSubstr("gemm")), Not(HasSubstr("product"))));
    int kernels = 0;
    for (const ir::Step& step : plan_for(y, "sm_90").steps)
      kernels += static_cast<int>(!step.parts.empty() && step.parts[0].schedule.is_contraction());
    EXPECT_THAT(y, IsWithinOnTensorCores(2 * few_roundings(g_.dtype())));
    const Tensors exact =
        results(attend, {x_[0].astype(f64), x_[1].astype(f64), x_[2].astype(f64)}, g_.astype(f64));
    for (size_t i = 0; i < y.size(); ++i)
      EXPECT_LT(relative_error(y[i], exact[i]), few_roundings(g_.dtype())) << i;
    return kernels;
  }

  static Tensor scores(const Tensor& q, const Tensor& k) {
    return matmul(q, k.T()).astype(q.dtype() == f64 ? f64 : f32) * 0.25;
  }
  static Attend with_logits(const std::function<Tensor(const Tensor&)>& f) {
    return [f](const Tensor& q, const Tensor& k, const Tensor& v) {
      return matmul(nn::softmax(f(scores(q, k))).astype(v.dtype()), v);
    };
  }
  static Attend with_mask(const Tensor& mask) {
    return [mask](const Tensor& q, const Tensor& k, const Tensor& v) {
      return nn::attention(q, k, v, mask);
    };
  }
  static Tensor plain(const Tensor& q, const Tensor& k, const Tensor& v) {
    return nn::attention(q, k, v);
  }
  static Tensor causal(const Tensor& q, const Tensor& k, const Tensor& v) {
    return nn::attention(q, k, v, nn::Causal::yes);
  }

  Tensors x_;
  Tensor g_;
  Tensor key_;
  Tensor query_;
};
BRAZE_ON_EVERY_DEVICE(ScoreProducts);

TEST_P(ScoreProducts, AnyLengthsAndHeadSizes) {
  for (const auto& [queries, keys, size, dtype] : {std::tuple(130, 75, 64, bf16),
                                                   {17, 140, 128, f16},
                                                   {33, 70, 20, f16},
                                                   {3, 70, 64, f16},
                                                   {20, 45, 256, bf16}}) {
    make_inputs(2, queries, keys, size, dtype);
    // The keys' and the values' gradients share a kernel while their sums fit in registers.
    EXPECT_EQ(expect_fused(plain), size <= 128 ? 3 : 4);
  }
}

TEST_P(ScoreProducts, AnyMask) {
  make_inputs(1, 150, 135, 16);
  EXPECT_EQ(expect_fused(causal), 3);
  EXPECT_EQ(expect_fused(with_mask(key_ <= query_ && query_ - key_ < 40)), 3);
  EXPECT_EQ(expect_fused(with_mask((input({150, 135}) < 1).eval())), 3);
  EXPECT_EQ(expect_fused(with_mask(input({150, 135}, f16))), 3);
}

TEST_P(ScoreProducts, BlocksShareManyKeysAndSkipTheHiddenOnes) {
  make_inputs(1, 20, 1100, 8);
  expect_fused(with_mask(abs(key_ - 30 * query_) < 100));
  make_inputs(1, 1100, 20, 8);
  expect_fused(with_mask((key_ < 15).eval()));
}

TEST_P(ScoreProducts, AnyFunctionOfTheScores) {
  const Tensor slopes = input({2, 1, 1}, f32, 0, 0.1);
  int number = 0;
  for (const auto& f : std::vector<std::function<Tensor(const Tensor&)>>{
           [](const Tensor& s) { return tanh(s / 2) * 2; },
           [&](const Tensor& s) { return s + slopes * (key_ - query_); },
           [&](const Tensor& s) { return where(key_ <= query_, s, -kInf); },
           [&](const Tensor& s) { return where(key_ > query_, -1e9, s); },
           [&](const Tensor& s) { return where(abs(key_ - query_) < 9, tanh(s), -kInf); }}) {
    SCOPED_TRACE(number++);
    make_inputs(2, 40, 75, 16);  // positions that have been stored are no longer seen as causal
    EXPECT_EQ(expect_fused(with_logits(f)), 3);
  }
}

TEST_P(ScoreProducts, ASoftmaxThatIsWrittenOut) {
  make_inputs(2, 40, 75, 16);
  for (const bool divides_first : {true, false}) {
    const auto attend = [=](const Tensor& q, const Tensor& k, const Tensor& v) {
      const Tensor s = scores(q, k);
      const Tensor e = exp(s - max(s, -1, keepdims));
      const Tensor total = sum(e, -1, keepdims);
      return divides_first ? matmul((e / total).astype(v.dtype()), v)
                           : (matmul(e.astype(v.dtype()), v) / total).astype(v.dtype());
    };
    EXPECT_EQ(expect_fused(attend), 3);
  }
  EXPECT_EQ(expect_fused(with_logits([](const Tensor& s) { return s - max(s, -1, keepdims); })), 3);
  const auto by_reciprocal = [](const Tensor& q, const Tensor& k, const Tensor& v) {
    const Tensor s = scores(q, k);
    const Tensor e = exp(s - max(s, -1, keepdims));
    return matmul((e * (1 / sum(e, -1, keepdims))).astype(v.dtype()), v);
  };
  const Tensors y = results(by_reciprocal, x_, g_);
  EXPECT_THAT(steps(y), Not(HasSubstr("gemm")));
  EXPECT_THAT(y, IsWithinOnTensorCores(2 * few_roundings(f16)));
}

TEST_P(ScoreProducts, TheLogarithmOfATinyWeightIsFinite) {
  make_inputs(1, 40, 20, 8);
  const Tensor far = (key_ == 3).astype(f32) * 75;
  const Tensor p = nn::softmax(scores(x_[0], x_[1]) - far);
  const Tensors y = {matmul(p.astype(f16), x_[2]), matmul(log(p).astype(f16), x_[2])};
  EXPECT_THAT(y, IsWithinOnTensorCores(2 * few_roundings(f16)));
}

TEST_P(ScoreProducts, ABackwardPassThatIsWrittenOut) {
  make_inputs(2, 40, 75, 16);
  const Tensor p = nn::softmax(where(key_ <= query_, scores(x_[0], x_[1]), -kInf));
  const Tensor dp = matmul(g_, x_[2].T()).astype(f32);
  const Tensor ds = (p * (dp - sum(dp * p, -1, keepdims)) * 0.25).astype(f16);
  const Tensors y = {matmul(ds, x_[1]), matmul(p.astype(f16), x_[2]), matmul(ds.T(), x_[0]),
                     matmul(p.astype(f16).T(), g_)};
  EXPECT_EQ(steps(y), "attention kernel; kernel; attention kernel; attention kernel");
  EXPECT_THAT(y, IsWithinOnTensorCores(2 * few_roundings(f16)));
}

TEST_P(ScoreProducts, GroupedHeadsThatLieBehindTheRows) {
  x_ = {input({2, 40, 4, 16}, f16, -1, 1), input({2, 40, 2, 16}, f16), input({2, 40, 2, 16}, f16)};
  g_ = input({2, 40, 4, 16}, f16);
  const auto attend = [](const Tensor& q, const Tensor& k, const Tensor& v) {
    const auto heads = [](const Tensor& x) { return moveaxis(x, 1, 2); };
    return heads(causal(heads(q), repeat(heads(k), 2, 1), repeat(heads(v), 2, 1)));
  };
  EXPECT_EQ(expect_fused(attend), 3);
  make_inputs(3, 40, 33, 16);
  x_ = {x_[0], x_[1][0].eval(), x_[2][0].eval()};
  EXPECT_EQ(expect_fused(plain), 3);
  EXPECT_EQ(expect_fused(with_logits(std::identity())), 3);
  x_ = {input({2, 3, 40, 16}, f16, -1, 1), input({2, 1, 33, 16}, f16), input({2, 1, 33, 16}, f16)};
  g_ = input({2, 3, 40, 16}, f16);
  EXPECT_EQ(expect_fused(with_logits(std::identity())), 3);
}

TEST_P(ScoreProducts, HiddenKeysAndIdleQueriesHaveNoEffect) {
  make_inputs(1, 70, 140, 16);
  const Tensor is_padding = (key_ % 50 == 49)[{slice(), newaxis}];
  const Tensor is_idle = query_ == 5;
  const Attend attend = with_mask((key_ % 50 != 49 && !is_idle).eval());
  const Tensors spoilt = {where(is_idle, kNaN, x_[0]).eval(), where(is_padding, kInf, x_[1]).eval(),
                          where(is_padding, kNaN, x_[2]).eval()};
  const Tensors y = results(attend, spoilt, where(is_idle, kNaN, g_).eval());
  EXPECT_THAT(y, IsWithinOnTensorCores(2 * few_roundings(f16)));
  const Tensors expected = results(attend, x_, g_);
  eval(expected);
  for (size_t i = 0; i < y.size(); ++i) EXPECT_EQ(relative_error(y[i], expected[i]), 0) << i;
}

TEST_P(ScoreProducts, ABiasGetsItsGradientToo) {
  make_inputs(2, 40, 33, 16);
  x_.push_back(input({40, 33}, f16));
  const auto gradients = [&](DType dtype) {
    Tensors x;
    for (const Tensor& each : x_) x.push_back(each.astype(dtype));
    return vjp(OF_X(nn::attention(x[0], x[1], x[2], x[3])), x, {g_.astype(dtype)}).derivatives;
  };
  const Tensors y = gradients(f16);
  EXPECT_THAT(y, IsWithinOnTensorCores(2 * few_roundings(f16)));
  EXPECT_LT(relative_error(y[3], gradients(f64)[3]), few_roundings(f16));
}

TEST_P(ScoreProducts, TheCpuFusesF32Too) {
  make_inputs(2, 70, 50, 24, f32);
  const Tensors y = results(causal, x_, g_);
  EXPECT_THAT(steps(y, "cpu"), Not(HasSubstr("gemm")));
  EXPECT_THAT(y, IsWithin(few_roundings(f32)));
}

}  // namespace
}  // namespace braze::test
