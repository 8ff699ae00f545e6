// Seeded compositions of operations, loops and transforms.
#include <random>

#include "tests/frontend/transforms/checks.h"
#include "tests/support/seeds.h"

namespace braze::test {
namespace {

BRAZE_TRANSFORM_SUITE(RandomTransforms);

// Every value is 3 by 3, smooth in the inputs, and of a moderate size.
Tensor random_function(uint64_t seed, Tensors values, int depth) {
  std::mt19937_64 random(seed);
  const Device device = values[0].device();
  for (int steps = 2 + static_cast<int>(random() % 3); steps > 0; --steps) {
    Tensor a = values.back();
    const Tensor b = values[random() % values.size()];
    const int64_t k = static_cast<int64_t>(random() % 3);
    const uint64_t inner_seed = random();
    const auto inner = [&](const Tensor& x, const Tensor& y) {
      return tanh(random_function(inner_seed, {b, x, y}, depth - 1));
    };
    const std::vector<std::function<Tensor()>> choices = {
        [&] { return sin(a * b); },
        [&] { return a / (2 + b * b) + b[k]; },
        [&] { return tanh(matmul(a, b.T())); },
        [&] { return nn::softmax(a + b, k % 2); },
        [&] { return roll(a, k, 0) * mean(b, 1, keepdims); },
        [&] { return a.set({slice(), k}, b[k] * a[1]); },
        [&] { return reshape(reshape(a, {9})[arange(9, DType::i64, device) * k % 9], {3, 3}) * b; },
        [&] { return cumulative_sum(a * b, k % 2) / 3; },
        // The rest hold functions of their own.
        [&] {
          const auto step = [&](const Tensor& i, const Tensors& s) {
            return Tensors{s[1], inner(s[0], a[i] + s[1])};
          };
          return fori_loop(0, k + 1, step, {a, zeros_like(a)})[1];
        },
        [&] {
          const auto step = [&](const Tensors& s, const Tensors& row) {
            return Scanned{{inner(s[0], row[0] + b)}, {s[0][k]}};
          };
          return scan(step, {b}, {a}, k % 2).outputs[0];
        },
        [&] {
          return cond(
              a[{k, 0}] > 0.123, [&] { return Tensors{inner(a, b)}; },
              [&] { return Tensors{a}; })[0];
        },
        [&] { return checkpoint(OF_X(inner(x[0], a)), {b})[0]; },
        [&] { return vmap(OF_X(inner(a, x[0] + b)[k]), {a}, {k % 2})[0]; },
        [&] { return jvp(OF_X(inner(x[0], a)), {a}, {b}).derivatives[0]; },
        [&] { return vjp(OF_X(inner(a, x[0])), {a}, {b}).derivatives[0]; },
    };
    constexpr size_t kPlainChoices = 8;
    values.push_back(choices[random() % (depth > 0 ? choices.size() : kPlainChoices)]());
  }
  return values.back();
}

TEST_P(RandomTransforms, AgreeWithFiniteDifferencesAndWithALoop) {
  const Seeds seeds = requested_seeds().value_or(Seeds{0, 7});
  for (unsigned seed = seeds.first; seed <= seeds.last; ++seed) {
    SCOPED_TRACE(seed);
    const auto f = OF_X(random_function(seed, x, seed % 4 == 0 ? 2 : 1));
    const Tensors x = {real({3, 3}), real({3, 3})};
    expect_derivatives(f, x);
    const Tensors rows = {x[0], real({2, 3, 3})};
    EXPECT_TRUE(are_close(vmap(f, rows, {none, 0}), by_loop(f, rows, {none, 0})));
  }
}

}  // namespace
}  // namespace braze::test
