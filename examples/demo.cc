// A residual connection, a layer norm and a GELU, written as they are in a paper. Shows what Braze
// fuses them into, checks the result, and times it against one kernel for each operation.
#include <braze/braze.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>

namespace {

using namespace braze;

constexpr int64_t kWidth = 1024;

Tensor block(const Tensor& x, const Tensor& residual, const Tensor& gain) {
  const Tensor h = x + residual;
  const Tensor centred = h - mean(h, -1, keepdims);
  const Tensor y = centred * rsqrt(mean(centred * centred, -1, keepdims) + 1e-5) * gain;
  return 0.5 * y * (1 + erf(y * std::sqrt(0.5)));
}

// One row of the same, in plain double-precision loops.
std::vector<double> expected_row(std::vector<double> h, const std::vector<double>& residual,
                                 const std::vector<double>& gain) {
  double average = 0;
  double variance = 0;
  for (int64_t i = 0; i < kWidth; ++i) h[i] += residual[i];
  for (const double value : h) average += value / kWidth;
  for (const double value : h) variance += (value - average) * (value - average) / kWidth;
  for (int64_t i = 0; i < kWidth; ++i) {
    const double y = (h[i] - average) / std::sqrt(variance + 1e-5) * gain[i];
    h[i] = 0.5 * y * (1 + std::erf(y * std::sqrt(0.5)));
  }
  return h;
}

bool is_right(const Tensor& result, const Tensor& x, const Tensor& residual, const Tensor& gain) {
  const int64_t rows = result.shape()[0];
  return std::ranges::all_of(std::vector<int64_t>{0, rows / 3, rows - 1}, [&](int64_t row) {
    return std::ranges::equal(
        result[row].to_vector<double>(),
        expected_row(x[row].to_vector<double>(), residual[row].to_vector<double>(),
                     gain.to_vector<double>()),
        [](double actual, double expected) { return std::abs(actual - expected) < 1e-5; });
  });
}

double milliseconds_per_call(const std::function<Tensor()>& expression) {
  constexpr int kCalls = 20;
  expression().eval();  // compiles
  synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < kCalls; ++call) expression().eval();
  synchronize();
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  return time.count() / kCalls;
}

int run() {
  const int64_t rows = default_device() == Device::cpu() ? 4096 : 65536;
  Generator random(7);
  const Tensor x = random.normal({rows, kWidth}).eval();
  const Tensor residual = random.normal({rows, kWidth}).eval();
  const Tensor gain = random.uniform({kWidth}).eval();
  const auto expression = [&] { return block(x, residual, gain); };

  std::cout << "gelu(layer_norm(x + residual) * gain) of " << x.dtype() << x.shape() << " on "
            << x.device() << "\n\n"
            << explain({expression()}).text() << "\n";
  if (!is_right(expression().eval(), x, residual, gain)) {
    std::cerr << "The result differs from the double-precision loops.\n";
    return 1;
  }
  std::cout << "The result matches double-precision loops on the rows checked.\n";

  const double fused = milliseconds_per_call(expression);
  const ScopedOption one_at_a_time(Fuse::no);
  const double unfused = milliseconds_per_call(expression);
  const int64_t launched = stats().kernels_launched;
  expression().eval();
  std::cout << std::fixed << std::setprecision(2) << "Fused: " << fused << " ms. Unfused, in "
            << stats().kernels_launched - launched << " kernels: " << unfused << " ms, which is "
            << std::setprecision(1) << unfused / fused << " times as long.\n";
  return 0;
}

}  // namespace

int main() {
  try {
    return run();
  } catch (const braze::Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
