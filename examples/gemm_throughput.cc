// The rate of a large accumulated product in each precision. A CPU has only the full one.
#include "example.h"

namespace {

using namespace braze;
using namespace example;

constexpr int kSteps = 10;

struct Mode {
  const char* name;
  Precision precision;
  double tolerance;  // relative to the root mean square of the result
};

void gemm_throughput(const Options& options) {
  const Device device = options.device;
  const int64_t n = options.size(5000, 128);
  Generator random(42);
  const Tensor a = random.normal({n, n}, DType::f32, device).eval();
  const Tensor b = random.normal({n, n}, DType::f32, device).eval();
  const Slice edge = slice(none, 4);
  const Tensor rows = a[edge].astype(DType::f64);
  const Tensor columns = b[{slice(), edge}].astype(DType::f64);
  const Tensor expected = sum(rows[{ellipsis, newaxis}] * columns, 1) * kSteps / n;
  const auto scale = sqrt(mean(square(expected))).item<double>();

  for (const Mode& mode :
       {Mode{"full", Precision::full, 2e-5}, Mode{"split_bf16", Precision::split_bf16, 2e-4},
        Mode{"tf32", Precision::tf32, 5e-3}}) {
    const ScopedOption precision(mode.precision);
    Tensor c;
    const auto accumulate = [&](int steps) {
      c = zeros({n, n}, DType::f32, device).eval();
      return milliseconds(device, [&] {
        for (int step = 0; step < steps; ++step) {
          c += matmul(a, b) / n;
          c.eval();
        }
      });
    };
    accumulate(2);  // plans and compiles
    const double time = accumulate(kSteps);
    const Tensor corner = c[{edge, edge}];
    std::cout << corner << "\n";
    require(allclose(corner, expected, 0, mode.tolerance * scale), "the corner is that of f64");
    report(mode.name, 2.0 * kSteps * static_cast<double>(n * n * n) / time / 1e9, "TFLOP/s");
  }
}

}  // namespace

int main(int argc, char** argv) { return run(argc, argv, gemm_throughput); }
