// A model that sees many lengths must not spend its time compiling.
#include <set>

#include "ir/text/kernel_text.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

// GPT-2 with one layer, as far as the logits of its last token.
Tensor small_model(int64_t length) {
  const auto weights = [](const Shape& shape) {
    return zeros(shape, DType::bf16, Device::cpu()).eval();
  };
  static const Tensors w = {weights({1000, 768}), weights({512, 768}),  weights({768, 2304}),
                            weights({768, 768}),  weights({768, 3072}), weights({3072, 768}),
                            weights({3072})};
  const auto bias = [&](int64_t size) { return w[6][slice(none, size)].eval(); };
  const auto norm = [&](const Tensor& x) { return nn::layer_norm(x, bias(768), bias(768)); };
  const auto linear = [&](const Tensor& x, int i) {
    return matmul(x, w[i]) + bias(w[i].shape()[1]);
  };
  Tensor x = w[0][zeros({length}, DType::i64, Device::cpu()).eval()] + w[1][slice(none, length)];
  const Tensor heads = permute_dims(reshape(linear(norm(x), 2), {length, 3, 12, 64}), {1, 2, 0, 3});
  const Tensor seen = nn::attention(heads[0], heads[1], heads[2], nn::Causal::yes);
  x = x + linear(reshape(permute_dims(seen, {1, 0, 2}), {length, 768}), 3);
  x = x + linear(nn::gelu_tanh(linear(norm(x), 4)), 5);
  return matmul(norm(x[-1]), w[0].T());
}

// Up to 8 tokens have kernels of their own, which are those of decoding.
TEST(KernelCount, PromptsOfAllLengthsTakeAFewTimesTheKernelsOfOne) {
  std::set<std::string> kernels;
  const auto add = [&](int64_t length) {
    for (const ir::Step& step : plan_for({small_model(length)}, "sm_90").steps) {
      for (const ir::Launch& launch : step.launches) kernels.insert(ir::to_string(*launch.kernel));
    }
  };
  add(300);
  const size_t of_one = kernels.size();
  for (int64_t length = 512; length > 8; length -= length > 70 ? 7 : 1) add(length);
  EXPECT_LE(kernels.size(), 3 * of_one);
}

}  // namespace
}  // namespace braze::test
