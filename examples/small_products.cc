// A hundred independent 50x50 products, prepared once under a memory budget and run on new data.
#include <cmath>
#include <random>

#include "example.h"

namespace {

using namespace braze;
using namespace example;

constexpr int64_t kSide = 50;
using Matrices = std::vector<std::vector<float>>;

Matrices random_matrices(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  Matrices matrices(count, std::vector<float>(kSide * kSide));
  for (auto& matrix : matrices) {
    std::ranges::generate(matrix,
                          [&] { return std::uniform_real_distribution(-1.f, 1.f)(random); });
  }
  return matrices;
}

Tensors multiply_pairs(const Tensors& factors) {
  Tensors products;
  for (size_t i = 0; i < factors.size(); i += 2) {
    products.push_back(matmul(factors[i], factors[i + 1]));
  }
  return products;
}

Matrices multiply_pairs_in_loops(const Matrices& factors) {
  Matrices products(factors.size() / 2, std::vector<float>(kSide * kSide));
  for (size_t pair = 0; pair < products.size(); ++pair) {
    for (int64_t i = 0; i < kSide; ++i) {
      for (int64_t k = 0; k < kSide; ++k) {
        const float left = factors[2 * pair][i * kSide + k];
        for (int64_t j = 0; j < kSide; ++j) {
          products[pair][i * kSide + j] += left * factors[2 * pair + 1][k * kSide + j];
        }
      }
    }
  }
  return products;
}

void small_products(const Options& options) {
  const Device device = options.device;
  set_memory_limit(2'000'000'000, device);
  const auto timed = [&](const std::string& name, const std::function<void()>& action) {
    report(name, milliseconds(device, action), "ms");
  };

  Program program;
  for (const bool is_first : {true, false}) {
    const Matrices data = random_matrices(2 * options.size(100, 10), is_first ? 1 : 2);
    Tensors factors;
    timed(is_first ? "upload" : "upload new data", [&] {
      for (const auto& matrix : data) factors.push_back(asarray(matrix, {kSide, kSide}, device));
    });
    if (is_first) timed("prepare", [&] { program = compile(multiply_pairs, factors); });
    Tensors products;
    timed(is_first ? "run" : "rerun", [&] { products = program(factors); });
    Matrices expected;
    timed("plain loops on the CPU", [&] { expected = multiply_pairs_in_loops(data); });
    for (size_t i = 0; i < products.size(); ++i) {
      require(std::ranges::equal(products[i].to_vector<float>(), expected[i],
                                 [](float a, float b) { return std::abs(a - b) < 1e-4; }),
              "each product is that of the loops");
    }
  }
  report("peak memory", static_cast<double>(stats(device).peak_bytes) / 1e6, "MB");
}

}  // namespace

int main(int argc, char** argv) { return run(argc, argv, small_products); }
