// A dense layer and a softmax.
#include <braze/braze.h>

#include <iostream>

using namespace braze;

int main() {
  Generator random(1);
  Tensor x = random.normal({4096, 256}).eval(), w = random.normal({256, 1000}).eval();
  Tensor logits = matmul(x, w) / 16;
  Tensor e = exp(logits - max(logits, -1, keepdims));
  Tensor p = e / sum(e, -1, keepdims);  // nothing of this has run yet
  std::cout << explain({p}).text() << p << "\n";

  return all(abs(sum(p, -1) - 1) < 1e-4).item<bool>() ? 0 : 1;
}
