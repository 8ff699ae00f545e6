// Records a 12-layer transformer. Given a path, it saves the program there, for `braze inspect`.
#include <braze/braze.h>

#include <iostream>

using namespace braze;

constexpr int kLayers = 12, kTokens = 128, kWidth = 256, kHeads = 4, kWeightsInLayer = 5;

Tensor heads(const Tensor& x) {
  return permute_dims(reshape(x, {1, kTokens, kHeads, kWidth / kHeads}), {0, 2, 1, 3});
}

Tensor layer(Tensor x, std::span<const Tensor, kWeightsInLayer> w) {
  const auto part = [qkv = matmul(nn::layer_norm(x), w[0])](int i) {
    return heads(qkv[{slice(), slice(i * kWidth, (i + 1) * kWidth)}]);
  };
  Tensor mixed = nn::attention(part(0), part(1), part(2), nn::Causal::yes);
  x += matmul(reshape(permute_dims(mixed, {0, 2, 1, 3}), {kTokens, kWidth}), w[1]);
  Tensor normal = nn::layer_norm(x);
  Tensor hidden = nn::gelu_tanh(matmul(normal, w[2]) + w[3]);
  return x + matmul(hidden, w[4]);
}

Tensors model(const Tensors& inputs) {
  Tensor x = inputs[0];
  for (size_t first = 1; first < inputs.size(); first += kWeightsInLayer) {
    x = layer(x, std::span(inputs).subspan(first).first<kWeightsInLayer>());
  }
  return {nn::layer_norm(x)};
}

int main(int argc, char** argv) {
  Tensors inputs = {zeros({kTokens, kWidth}, DType::bf16)};
  for (int i = 0; i < kLayers; ++i) {
    for (const Shape& shape :
         {Shape{kWidth, 3 * kWidth}, Shape{kWidth, kWidth}, Shape{kWidth, 4 * kWidth},
          Shape{4 * kWidth}, Shape{4 * kWidth, kWidth}}) {
      inputs.push_back(zeros(shape, DType::bf16));
    }
  }
  const Program program = compile(model, inputs);
  if (argc > 1) program.save(argv[1]);

  const Report report = explain(program, "sm_90");
  std::cout << report.kernel_count() << " kernels and " << report.library_call_count()
            << " library calls move " << report.bytes_moved() << " bytes, rather than "
            << report.unfused_bytes_moved() << "\n";
  return report.bytes_moved() < report.unfused_bytes_moved() ? 0 : 1;
}
