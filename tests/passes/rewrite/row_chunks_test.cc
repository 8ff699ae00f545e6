// Work on a product that is too large to store.
#include "frontend/trace/to_graph.h"
#include "runtime/compile/planning.h"
#include "tests/frontend/transforms/checks.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;

class RowChunks : public DeviceTest {
 protected:
  RowChunks() {
    tuning_.chunks = {.least_bytes = 1 << 10, .chunk_bytes = 4 << 10, .least_rows = 4};
    target_.tuning = &tuning_;
  }

  // Whether any stored value has all the elements of the logits.
  [[nodiscard]] bool stores(const Tensors& y, int64_t logits) const {
    const ir::Plan plan = runtime::make_plan(frontend::to_graph(y).graph, {target_}).value();
    return std::ranges::any_of(plan.steps, [&](const ir::Step& step) {
      return std::ranges::any_of(
          step.outputs, [&](ir::NodeId id) { return plan.graph[id].type.size() >= logits; });
    });
  }

  static Tensors with_gradients(const std::function<Tensor(const Tensors&)>& loss,
                                const Tensors& x) {
    auto [values, all] = value_and_grad(loss, x);
    all.push_back(values[0]);
    return all;
  }

  ir::Tuning tuning_ = *ir::cuda_target(90).tuning;
  ir::Target target_ = ir::cuda_target(90);
};
BRAZE_ON_EVERY_DEVICE(RowChunks);

TEST_P(RowChunks, ALinearLayerAndItsCrossEntropy) {
  for (const auto& [shape, dtype] :
       {std::pair(Shape{37, 8}, f32), {{16, 8}, bf16}, {{61, 8}, bf16}, {{3, 13, 8}, f32}}) {
    const Tensors x = {input(shape, dtype), input({100, 8}, dtype), input({100}, dtype)};
    const int64_t rows = x[0].size() / 8;
    const Tensor labels = input({rows}, i32, -1, 100);
    const Tensors y = with_gradients(
        [&](const Tensors& in) {
          const Tensor logits = tanh(matmul(in[0], in[1].T()) + in[2]).astype(f32);
          return nn::cross_entropy(reshape(logits, {rows, -1}), labels, -1);
        },
        x);
    EXPECT_FALSE(stores(y, rows * 100)) << shape;
    EXPECT_THAT(y, IsWithinOn(target_, few_roundings(dtype))) << shape;
  }
}

TEST_P(RowChunks, SoftTargetsAndALossWithoutGradients) {
  const Tensors x = {input({40, 8}), input({8, 90})};
  const Tensor targets = input({40, 90}, f32, 0, 1);
  const auto loss = [&](const Tensors& in) {
    return -mean(sum(nn::log_softmax(matmul(in[0], in[1])) * targets, -1));
  };
  for (const Tensors& y : {with_gradients(loss, x), Tensors{loss(x)}}) {
    EXPECT_FALSE(stores(y, targets.size()));
    EXPECT_THAT(y, IsWithinOn(target_, few_roundings(f32)));
  }
}

TEST_P(RowChunks, NotWhereAChunkNeedsTheOthers) {
  const Tensors x = {input({40, 8}), input({8, 90})};
  const Tensor labels = input({40}, i32, 0, 90);
  const auto logits = [](const Tensors& in) { return matmul(in[0], in[1]); };
  for (const Tensors& y :
       {with_gradients(
            [&](const Tensors& in) { return square(nn::cross_entropy(logits(in), labels)); }, x),
        Tensors{nn::softmax(logits(x))}, Tensors{nn::logsumexp(logits(x) - mean(logits(x), 0), 1)},
        Tensors{nn::logsumexp(logits(x) * flip(logits(x), 0), 1)}}) {
    EXPECT_TRUE(stores(y, int64_t{40} * 90));
    EXPECT_THAT(y, IsWithinOn(target_, few_roundings(f32)));
  }
}

TEST_P(RowChunks, EqualChunksAreNotAliveTogether) {
  for (const Shape& shape : {Shape{4096, 8}, {8, 1024, 8}}) {
    const Tensors x = {input(shape), input({8, 32'768})};
    const Tensor labels = input({x[0].size() / 8}, i64, 0, 32'768);
    const Tensors y = grad(
        [&](const Tensors& in) {
          return nn::cross_entropy(reshape(matmul(in[0], in[1]), {-1, 32'768}), labels);
        },
        x);
    for (const char* target : {"cpu", "sm_90"})
      EXPECT_LT(explain(y, target).peak_bytes(), labels.size() * 32'768 * 4 * 6 / 10) << shape;
  }
}

TEST_P(RowChunks, ChunksShareThePaddedCopiesOfOddWidths) {
  const Tensors x = {input({8, 1024, 64}, bf16), input({64, 50'257}, bf16)};
  const Tensor labels = input({8192}, i64, 0, 50'257);
  const Tensors y = grad(
      [&](const Tensors& in) {
        return nn::cross_entropy(reshape(matmul(in[0], in[1]), {8192, -1}), labels);
      },
      x);
  // Half of the logits, and their gradient once.
  EXPECT_LT(explain(y, "sm_90").peak_bytes(), int64_t{8192} * 50'257 * 2 * 11 / 10);
}

TEST_P(RowChunks, AtTheSizeOfALanguageModel) {
  const Tensors x = {input({2050, 8}), input({33'000, 8})};
  const Tensor labels = input({2050}, i64, 0, 33'000);
  const auto of_rows = [&](int64_t first, int64_t end) {
    return with_gradients(
        [&](const Tensors& in) {
          return nn::cross_entropy(matmul(in[0][slice(first, end)], in[1].T()),
                                   labels[slice(first, end)]);
        },
        x);
  };
  const Tensors y = of_rows(0, 2050);
  EXPECT_LT(explain(y).peak_bytes(), int64_t{2050} * 33'000 * 4 * 6 / 10);
  const Tensors first = of_rows(0, 1025);
  const Tensors second = of_rows(1025, 2050);
  for (const Tensors& each : {y, first, second}) eval(each);
  for (size_t i = 0; i < y.size(); ++i)
    EXPECT_LT(relative_error(y[i], (first[i] + second[i]) / 2), 1e-5) << i;
}

}  // namespace
}  // namespace braze::test
