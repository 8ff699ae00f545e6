// Attention in each of its spellings, and the other layers of nn.
#include <cmath>
#include <limits>

#include "frontend/trace/to_graph.h"
#include "runtime/compile/planning.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using nn::Causal;
using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pointwise;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor written_softmax(const Tensor& x) {
  const Tensor e = exp(x - max(x, -1, keepdims));
  return e / sum(e, -1, keepdims);
}

class Attention : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && !HasFailure()) make_inputs({2, 2, 24, 16}, bf16);
  }
  void make_inputs(const Shape& shape, DType dtype) {
    for (Tensor* x : {&q_, &k_, &v_}) *x = input(shape, dtype, -1, 1);
  }
  [[nodiscard]] Tensor scores() const { return matmul(q_, k_.T()) * 0.25; }
  [[nodiscard]] Tensor attend(const Tensor& x) const { return matmul(nn::softmax(x), v_); }
  static Tensor columns() { return arange(24, i32, device()); }
  static Tensor rows() { return columns()[{slice(), newaxis}]; }

  static void expect_fused(const Tensor& y, Location location = Location::current()) {
    const ::testing::ScopedTrace trace(location.file_name(), location.line(), "");
    EXPECT_EQ(steps({y}), "attention kernel");
    EXPECT_THAT(y, IsWithin(few_roundings(y.dtype())));
  }
  static void expect_plain(const Tensors& tensors, const std::string& reason,
                           Location location = Location::current()) {
    const ::testing::ScopedTrace trace(location.file_name(), location.line(), "");
    EXPECT_THAT(steps(tensors), Not(HasSubstr("attention")));
    EXPECT_THAT(explain(tensors, "sm_90").text(), HasSubstr(reason));
    EXPECT_THAT(tensors, IsWithin(few_roundings(tensors[0].dtype())));
  }

  Tensor q_;
  Tensor k_;
  Tensor v_;
};
BRAZE_ON_EVERY_DEVICE(Attention);

TEST_P(Attention, IsRecognisedHoweverTheSoftmaxIsWritten) {
  expect_fused(nn::attention(q_, k_, v_));
  expect_fused(attend(scores()));
  expect_fused(matmul(written_softmax(scores()), v_));
  expect_fused(matmul(written_softmax(scores().astype(f32)).astype(bf16), v_));
  const Tensor x = scores().astype(f32);
  const Tensor e = exp(x - max(x, {-1})[{ellipsis, newaxis}]);
  expect_fused(matmul((e * (1 / sum(e, -1, keepdims))).astype(bf16), v_));
}

TEST_P(Attention, TakesAnyScale) {
  expect_fused(attend(matmul(q_, k_.T())));
  expect_fused(attend(matmul(q_, k_.T()) / 3));
  expect_fused(attend(matmul(q_ * 0.25, k_.T())));
  for (const double scale : {0.5, -0.5, 0.0})
    expect_fused(nn::attention(q_, k_, v_, Causal::no, scale));
}

TEST_P(Attention, CausalMasksAreNeverStored) {
  expect_fused(nn::attention(q_, k_, v_, Causal::yes));
  expect_fused(attend(where(columns() > rows(), -kInfinity, scores())));
  expect_fused(attend(where(rows() >= columns(), scores(), -1e9)));
  expect_fused(attend(scores() + triu(full({24, 24}, -kInfinity, bf16, device()), 1)));
  const Tensor lower = tril(ones({32, 32}, f32, device()))[{slice(0, 24), slice(0, 24)}];
  expect_fused(attend(where(lower == 0, -kInfinity, scores())));
  expect_fused(attend(where(lower.astype(boolean), scores(), -kInfinity)));
  // The same graph with another diagonal must not reuse the causal plan.
  for (const int diagonal : {0, 1})
    expect_fused(nn::attention(q_, k_, v_, tril(ones({24, 24}, boolean, device()), diagonal)));
}

TEST_P(Attention, TakesOtherMasksAndBiases) {
  expect_fused(nn::attention(q_, k_, v_, input({24, 24}, bf16)));
  expect_fused(nn::attention(q_, k_, v_, input({2, 2, 24, 24}, f32)));
  expect_fused(nn::attention(q_, k_, v_, input({2, 1, 1, 24}) < 1));
  expect_fused(attend(where(columns() <= rows() + 1, scores(), -kInfinity)));
  expect_fused(attend(where(columns() <= rows(), scores() + input({2, 24, 24}, bf16), -kInfinity)));
}

TEST_P(Attention, TakesEveryRankAndUnevenSizes) {
  make_inputs({24, 16}, f16);
  expect_fused(attend(scores()));
  make_inputs({2, 1, 2, 24, 16}, f16);
  expect_fused(attend(scores()));
  for (const Causal causal : {Causal::no, Causal::yes}) {
    expect_fused(nn::attention(input({2, 13, 8}, f16, -1, 1), input({2, 131, 8}, f16, -1, 1),
                               input({2, 131, 40}, f16), causal));
  }
  const Tensor one_key = input({1, 16}, f16);
  expect_fused(nn::attention(q_, one_key, one_key));
}

TEST_P(Attention, ReadsPackedAndSharedHeadsInPlace) {
  const Tensor packed = permute_dims(input({2, 24, 3, 2, 16}, bf16, -1, 1), {2, 0, 3, 1, 4});
  expect_fused(nn::attention(packed[0], packed[1], packed[2]));
  expect_fused(nn::attention(q_, input({2, 1, 24, 16}, bf16), input({2, 1, 24, 16}, bf16)));
  expect_fused(attend(matmul(q_, input({2, 2, 16, 24}, bf16)) * 0.25));
}

// A fused softmax meets whole blocks of minus infinity before it has seen any finite score.
TEST_P(Attention, MasksMayHideTheFirstKeys) {
  const Tensor keys = input({320, 16}, bf16, -1, 1);
  expect_fused(nn::attention(q_[{0, 0}], keys, keys, arange(320, i32, device()) >= 300));
}

TEST_P(Attention, PropagatesNaN) {
  q_.set({0, 1, 5, 2}, std::nan("")).eval();
  expect_fused(attend(scores()));
}

TEST_P(Attention, ThePlainPlanRunsAndSaysWhy) {
  EXPECT_THAT(explain({attend(scores())}, "sm_75").text(), HasSubstr("a GPU from sm_80 on"));
  EXPECT_THAT(
      explain({nn::attention(q_[{ellipsis, slice(none, 16), slice()}], k_, v_)}, "cpu").text(),
      HasSubstr("more than 16 queries"));
  const Tensor weights = nn::softmax(scores());
  expect_plain({matmul(weights, v_), weights}, "are needed elsewhere too");
  make_inputs({24, 16}, f32);
  expect_plain({attend(scores())}, "all in f16 or all in bf16");
  make_inputs({24, 264}, f16);
  expect_plain({attend(scores())}, "larger than 256");
}

TEST_P(Attention, ALongPlainOneGoesToTheLibraryIfThatIsThere) {
  make_inputs({1024, 8}, f16);
  const Tensor y = attend(scores());
  EXPECT_EQ(steps({y}), "attention 1024 queries, 1024 keys, head size 8");
  passes::Machine machine{ir::cuda_target(90)};
  machine.has_library = [](ir::OptionalCall) { return false; };
  const ir::Graph graph = runtime::make_plan(frontend::to_graph({y}).graph, machine).value().graph;
  EXPECT_EQ(std::ranges::count(graph.nodes, ir::Op::kFusedAttention, &ir::Node::op), 1);
  const Tensor causal = attend(scores() + triu(full({1024, 1024}, -kInfinity, f16, device()), 1));
  EXPECT_THAT(steps({causal}), ::testing::EndsWith("head size 8, causal"));
  EXPECT_THAT((Tensors{y, causal}), IsWithin(few_roundings(f16)));
}

TEST_P(Attention, ASoftmaxOfColumnsIsSomethingElse) {
  const Tensor y = matmul(nn::softmax(scores(), -2), v_);
  EXPECT_THAT(steps({y}), Not(HasSubstr("attention")));
  EXPECT_THAT(y, IsWithin(few_roundings(bf16)));
}

BRAZE_DEVICE_SUITE(Layers);

auto IsNear(const std::vector<double>& values) { return Pointwise(DoubleNear(1e-6), values); }

TEST_P(Layers, ActivationsHaveTheirKnownValues) {
  const Tensor x = tensor<float>({-100, -1, 0, 2});
  EXPECT_THAT(nn::relu(x), HasValues<float>({0, 0, 0, 2}));
  EXPECT_THAT(nn::sigmoid(x).to_vector<double>(), IsNear({0, 0.26894142, 0.5, 0.88079708}));
  EXPECT_THAT(nn::silu(x).to_vector<double>(), IsNear({0, -0.26894142, 0, 1.76159416}));
  EXPECT_THAT(nn::gelu(x).to_vector<double>(), IsNear({0, -0.15865525, 0, 1.95449974}));
  EXPECT_THAT(nn::gelu_tanh(x).to_vector<double>(), IsNear({0, -0.15880801, 0, 1.95459769}));
}

TEST_P(Layers, SoftmaxesDoNotOverflow) {
  const Tensor x = tensor<double>({1000, 1001, -kInfinity});
  EXPECT_THAT(nn::softmax(x).to_vector<double>(), IsNear({0.26894142, 0.73105858, 0}));
  EXPECT_THAT(nn::log_softmax(x)[slice(0, 2)].to_vector<double>(),
              IsNear({-1.31326169, -0.31326169}));
  EXPECT_THAT(nn::logsumexp(x).to_vector<double>(), IsNear({1001.31326169}));
  EXPECT_THAT(nn::logsumexp(tensor<double>({-kInfinity, -kInfinity, kInfinity, 1}, {2, 2}), -1),
              HasValues<double>({-kInfinity, kInfinity}));
  EXPECT_EQ(nn::logsumexp(input({0})).item<float>(), -kInfinity);
  EXPECT_EQ(nn::softmax(input({3, 0})).eval().shape(), Shape({3, 0}));
}

TEST_P(Layers, NormsHaveTheirKnownValues) {
  const Tensor x = tensor<float>({1, 3, -2, 6}, {2, 2});
  const Tensor gain = tensor<float>({1, 2});
  EXPECT_THAT(nn::layer_norm(x, gain, 1, 0).to_vector<double>(), IsNear({0, 3, 0, 3}));
  EXPECT_THAT(nn::rms_norm(x, gain, 4).to_vector<double>(),
              IsNear({1.0 / 3, 2, -0.40824829, 2.44948974}));
}

TEST_P(Layers, EachIsOneKernelThatKeepsAHalfType) {
  const Tensor x = input({6, 70}, bf16);
  const Tensor gain = input({70}, bf16);
  for (const Tensor& y : {nn::silu(x), nn::softmax(x), nn::log_softmax(x), nn::logsumexp(x, -1),
                          nn::layer_norm(x, gain, gain), nn::rms_norm(x, gain)}) {
    EXPECT_EQ(y.dtype(), bf16);
    EXPECT_EQ(steps({y}), "kernel");
    EXPECT_THAT(y, MatchesReference());
  }
  EXPECT_EQ(nn::sigmoid(input({2}, i32)).dtype(), f32);
}

TEST_P(Layers, AttentionHasItsKnownValues) {
  const Tensor x = tensor<float>({1, 0, 0, 1}, {2, 2});
  const Tensor v = tensor<float>({0, 1}, {2, 1});
  EXPECT_THAT(nn::attention(x, x, v).to_vector<double>(), IsNear({0.33023845, 0.66976155}));
  EXPECT_THAT(nn::attention(x, x, v, Causal::yes, 1).to_vector<double>(), IsNear({0, 0.73105858}));
}

TEST_P(Layers, AttentionRefusesAMaskOfIntegers) {
  const Tensor x = input({3, 8});
  EXPECT_THAT([&] { return nn::attention(x, x, x, tensor<int>({1, 1, 0})); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("mask != 0")));
}

TEST_P(Layers, EinsumRoundsHalvesOnce) {
  const auto filled = [](const Shape& shape, double value) {
    return full(shape, value, DType::f16, device());
  };
  EXPECT_THAT(einsum("ij,j->", {filled({1000, 4}, 100), filled({4}, 0x1p-10)}),
              HasValues<float>({390.625}, DType::f16));
  EXPECT_THAT(einsum("i,i,->", {filled({4}, 256), filled({4}, 256), filled({}, 0x1p-10)}),
              HasValues<float>({256}, DType::f16));
}

TEST_P(Layers, AWeightedMeanOfPointsStoresNoWeights) {
  const Tensor points = input({300, 3});
  const Tensor gaps = points[{slice(), newaxis}] - points;
  const Tensor pulled = matmul(exp(-sum(gaps * gaps, -1)), points);
  EXPECT_LT(explain({pulled}, "sm_90").bytes_moved(), 300 * 300);
  EXPECT_THAT(pulled, MatchesReference());
}

TEST_P(Layers, ErrorsNameTheLayerAndTheCallersLine) {
  const Tensor x = input({4, 8});
  EXPECT_THAT([&] { (void)nn::softmax(x, 2); }, ThrowsError("nn_test.cc:"));
  EXPECT_THAT([&] { (void)nn::layer_norm(x, input({5})); }, ThrowsError("layer_norm: "));
  EXPECT_THAT([&] { (void)nn::attention(x, input({4, 6}), x); },
              ThrowsError("attention: inner sizes differ"));
}

}  // namespace
}  // namespace braze::test
