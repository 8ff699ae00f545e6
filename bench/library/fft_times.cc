// Checks and times Fourier transforms on the default device, of the lengths that are given or else
// of a range of them. versus_scipy.py reads the output.
#include <braze/fft.h>

#include <cmath>
#include <numbers>

#include "timing.h"

namespace {

using namespace braze;

// One element of each spectrum, by the definition.
bool is_right(const Tensor& x, const Tensor& spectrum) {
  const int64_t n = x.shape()[-1];
  const int64_t k = n / 3 + 1;
  const Tensor angles =
      (arange(n) * k % n).astype(DType::f64) * (-2 * std::numbers::pi / static_cast<double>(n));
  const Tensor exact = sum(x * exp(complex(0, angles)), -1);
  const double allowed = 8 * finfo(x.dtype()).eps * std::log2(n) * std::sqrt(n);
  return allclose(spectrum[{slice(), k}], exact, 0, allowed);
}

bool check_and_time(DType real, const Shape& shape) {
  Generator random(1);
  const Tensor x = random.normal(shape, real).eval();
  const Tensor z = complex(x, random.normal(shape, real)).eval();
  const Tensor half = fft::rfft(x).eval();
  const auto inverse = [&] { return Tensors{fft::irfft(half, shape[-1])}; };
  if (!is_right(z, fft::fft(z).eval()) || !is_right(x, half) ||
      !allclose(inverse()[0].eval(), x, 0, 100 * finfo(real).eps))
    return false;
  bench::print_time("fft", z, [&] { return Tensors{fft::fft(z)}; });
  bench::print_time("rfft", x, [&] { return Tensors{fft::rfft(x)}; });
  bench::print_time("irfft", x, inverse);
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<int64_t> lengths = {8,     17,    32,    100,       127,       256,     1000,
                                  1009,  1024,  2048,  4096,      4099,      8192,    16384,
                                  44100, 65536, 65537, 1'000'000, 1'000'003, 1 << 20, 1 << 22};
  try {
    if (argc > 1) lengths.clear();
    for (int i = 1; i < argc; ++i) lengths.push_back(std::stoll(argv[i]));
    const int64_t elements = default_device() == Device::cpu() ? 1 << 20 : 1 << 24;
    for (const int64_t n : lengths) {
      for (const DType dtype : {DType::f32, DType::f64}) {
        if (check_and_time(dtype, {std::max<int64_t>(elements / std::max<int64_t>(n, 1), 1), n}))
          continue;
        std::cerr << "The result for " << dtype << " and the length " << n << " is wrong.\n";
        return 1;
      }
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
