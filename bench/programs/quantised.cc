// Products of a few bf16 tokens with weights that are stored as small integers.
#include "bench/programs/layers.h"
#include "bench/programs/programs.h"

namespace braze::bench {
namespace {

// The outputs and the inputs of a projection in the MLP of Llama 3 70B.
Shape projection_shape(Size size) {
  return {pick(size, 28672, 4096, 37), pick(size, 8192, 2048, 384)};
}

InputSpec scale_spec(const Shape& shape) { return {shape, DType::bf16, 0.001, 0.01}; }

}  // namespace

// A byte holds two weights, the first in its low bits. Each group of weights has a scale.
WholeProgram int4_gemv_program(Size size) {
  constexpr int64_t kGroup = 128;
  const int64_t n = projection_shape(size)[0];
  const int64_t k = projection_shape(size)[1];
  const auto compute = [=](const Tensors& in) {
    const Tensor& packed = in[1];
    const Tensor levels = reshape(stack({packed & 15, packed >> 4}, -1), {n, k / kGroup, kGroup});
    return Tensors{linear(in[0], reshape((levels.astype(DType::bf16) - 8) * in[2], {n, k}))};
  };
  const auto reference = [=](const HostInputs& in) {
    const auto output = [&](int64_t row) {
      return sum_of(k, [&](int64_t i) {
        const auto byte = static_cast<int>(in[1][(row * k + i) / 2]);
        const int level = i % 2 == 0 ? byte % 16 : byte / 16;
        return in[0][i] * (level - 8) * in[2][(row * k + i) / kGroup];
      });
    };
    return std::vector{sample_elements(n, output, k)};
  };
  return {.plain = {.name = "int4_gemv",
                    .inputs = {centred({1, k}),
                               {{n, k / 2}, DType::u8, 0, 256},
                               scale_spec({n, k / kGroup, 1})},
                    .compute = compute,
                    .reference = reference,
                    .tolerance = bf16_tolerance(2),  // the weights and the result
                    .captured = 2}};
}

// Each output has a scale.
WholeProgram int8_m8_program(Size size) {
  constexpr int64_t kTokens = 8;
  const int64_t n = projection_shape(size)[0];
  const int64_t k = projection_shape(size)[1];
  const auto compute = [](const Tensors& in) {
    return Tensors{linear(in[0], in[1].astype(DType::bf16)) * in[2]};
  };
  const auto reference = [=](const HostInputs& in) {
    const auto output = [&](int64_t position) {
      const int64_t token = position / n;
      const int64_t row = position % n;
      const auto term = [&](int64_t i) { return in[0][token * k + i] * in[1][row * k + i]; };
      return sum_of(k, term) * in[2][row];
    };
    return std::vector{sample_elements(kTokens * n, output, k)};
  };
  return {
      .plain = {.name = "int8_m8",
                .inputs = {centred({kTokens, k}), {{n, k}, DType::i8, -128, 128}, scale_spec({n})},
                .compute = compute,
                .reference = reference,
                .tolerance = bf16_tolerance(2),  // the product and the result
                .captured = 2}};
}

}  // namespace braze::bench
