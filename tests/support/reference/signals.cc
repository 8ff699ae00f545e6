#include "tests/support/reference/signals.h"

#include <cmath>
#include <complex>
#include <numbers>

#include "ir/attributes.h"
#include "ir/fourier.h"
#include "tests/support/reference/arithmetic.h"

namespace braze::test {
namespace {

using Exact = std::complex<long double>;

// By the smallest factor of the length, so that long signals stay quick.
std::vector<Exact> sums_of_waves(const std::vector<Exact>& x, int sign) {
  const size_t n = x.size();
  if (n == 1) return x;
  size_t factor = 2;
  while (n % factor != 0) ++factor;
  std::vector<Exact> roots(n);
  for (size_t k = 0; k < n; ++k)
    roots[k] = std::polar(1.L, sign * 2 * std::numbers::pi_v<long double> * k / n);
  std::vector<Exact> y(n);
  for (size_t first = 0; first < factor; ++first) {
    std::vector<Exact> part;
    for (size_t j = first; j < n; j += factor) part.push_back(x[j]);
    part = sums_of_waves(part, sign);
    for (size_t k = 0; k < n; ++k) y[k] += part[k % part.size()] * roots[first * k % n];
  }
  return y;
}

}  // namespace

void transform(const ir::Node& fft, const Expected& x, Expected& result) {
  using enum ir::FftKind;
  const ir::FftKind kind = ir::fft_kind(fft);
  const ir::DType dtype = part_type(fft.type.dtype);
  const int64_t given = x.type.shape[ir::axis_of(fft)];
  const int64_t wanted = fft.type.shape[ir::axis_of(fft)];
  const int64_t n = std::max(given, wanted);
  const int64_t inner =
      ir::product(absl::MakeConstSpan(fft.type.shape).subspan(ir::axis_of(fft) + 1));
  if (kind != kToReals) result.imaginary = result.elements;
  for (int64_t row = 0; row < x.type.size() / given; ++row) {
    const auto place = [&](int64_t length, int64_t k) {
      return (row / inner * length + k) * inner + row % inner;
    };
    std::vector<Exact> signal(n);
    long double error = 0;
    long double energy = 0;
    for (int64_t k = 0; k < n; ++k) {
      const int64_t from = place(given, k < given ? k : n - k);
      const bool is_real = kind == kOfReals || (kind == kToReals && 2 * k % n == 0);
      const Element imaginary = is_real ? Element() : x.imaginary[from];
      signal[k] = {ir::to_double(x.elements[from].bits, dtype),
                   ir::to_double(imaginary.bits, dtype) * (k < given ? 1 : -1)};
      error += x.elements[from].error + imaginary.error;
      energy += std::norm(signal[k]);
    }
    const std::vector<Exact> sums =
        sums_of_waves(signal, kind == kForward || kind == kOfReals ? -1 : 1);
    for (int64_t k = 0; k < wanted; ++k) {
      const long double own =
          error + std::ldexp((2 + std::log2(n)) * (std::sqrt(energy) + std::abs(sums[k]) / 4),
                             -info(dtype).fraction_bits);
      const auto element = [&](long double value) {
        return std::isfinite(own) ? rounded(value, own, dtype) : Element{0, kAnything};
      };
      result.elements[place(wanted, k)] = element(sums[k].real());
      if (kind != kToReals) result.imaginary[place(wanted, k)] = element(sums[k].imag());
    }
  }
}

void sum_segments(const Expected& x, const Expected& offsets, bool contracted, Expected& result) {
  const int64_t columns = x.type.shape[1];
  for (int64_t i = 0; i < result.type.size(); ++i) {
    const int64_t start = ir::to_int(offsets.elements[i / columns].bits, offsets.type.dtype);
    const int64_t end = ir::to_int(offsets.elements[i / columns + 1].bits, offsets.type.dtype);
    const bool is_valid = 0 <= start && start <= end && end <= x.type.shape[0];
    Accumulator sum(ir::Op::kSum, x.type.dtype, contracted);
    sum.add({});
    for (int64_t k = start; is_valid && k < end; ++k)
      sum.add(x.elements[k * columns + i % columns]);
    result.elements[i] = sum.result();
    result.elements[i].faulty |= !is_valid;
    result.may_fault |= !is_valid;
  }
}

}  // namespace braze::test
