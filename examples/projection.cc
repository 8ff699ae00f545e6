// A slow expression and its fix, which docs/inspection.md walks through.
#include <braze/braze.h>

using namespace braze;

Tensor slow(const Tensor& x, const Tensor& gain, const Tensor& w) {
  Tensor scaled = x * gain;
  return matmul(scaled, w);
}

Tensor fast(const Tensor& x, const Tensor& gain, const Tensor& w) {
  Tensor scaled = gain[{slice(), newaxis}] * w;
  return matmul(x, scaled);
}

int main() {
  Generator random(1);
  Tensor x = random.uniform({16384, 1024}), gain = random.uniform({1024});
  Tensor w = random.uniform({1024, 16});
  eval({x, gain, w});

  Tensor before = slow(x, gain, w).eval();
  Tensor after = fast(x, gain, w).eval();
  return all(abs(after - before) <= 1e-4 * before).item<bool>() ? 0 : 1;
}
