// The largest error of each maths function on the default device, as a Markdown table. The
// reference is the C library's long double, which has 11 more bits than f64 on x86-64.
#include <braze/braze.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <limits>
#include <numbers>

namespace {

using namespace braze;
using Real = long double;

static_assert(std::numeric_limits<Real>::digits > std::numeric_limits<double>::digits);

constexpr int64_t kDrawsOfEachKind = 1 << 16;
constexpr std::array kDTypes = {DType::f16, DType::bf16, DType::f32, DType::f64};

struct Function {
  const char* name;
  Tensor (*compute)(const Tensor& x, const Tensor& y);
  Real (*reference)(Real x, Real y);
  Real least_magnitude = 0;  // a smaller result's error is in the units of this one
};

// By bisection.
Real inverse_erf(Real x, Real /*y*/) {
  const Real size = std::abs(x);
  if (!(size < 1)) return size == 1 ? x * INFINITY : NAN;
  Real low = size / 2;
  Real high = 8 * size;
  for (int step = 0; step < 70; ++step) {
    const Real middle = (low + high) / 2;
    const bool is_short = size > 0.5 ? std::erfc(middle) > 1 - size : std::erf(middle) < size;
    (is_short ? low : high) = middle;
  }
  return std::copysign(low, x);
}

Real exact_digamma(Real x, Real /*y*/) {
  constexpr Real kPi = std::numbers::pi_v<Real>;
  if (x < 0) {
    return x == std::round(x) ? NAN
                              : exact_digamma(1 - x, 0) - kPi / std::tan(kPi * (x - std::round(x)));
  }
  Real sum = -1 / x;
  for (int k = 1; k < 100; ++k) sum -= 1 / (x + k);
  const Real z = x + 100;
  const Real w = 1 / (z * z);
  return sum + std::log(z) - 1 / (2 * z) -
         w * (1.L / 12 - w * (1.L / 120 - w * (1.L / 252 - w / 240)));
}

Real exact_i0(Real x, Real /*y*/) {
  if (!(std::abs(x) < 1000)) return std::abs(x) * INFINITY;
  Real sum = 1;
  Real term = 1;
  for (int k = 1; term > sum * 1e-22L; ++k) sum += term *= x * x / (4.L * k * k);
  return sum;
}

#define UNARY(name)                                               \
  {#name, [](const Tensor& x, const Tensor&) { return name(x); }, \
   [](Real x, Real) { return std::name(x); }}
#define BINARY(name)                                                   \
  {#name, [](const Tensor& x, const Tensor& y) { return name(x, y); }, \
   [](Real x, Real y) { return std::name(x, y); }}

constexpr auto kFunctions = std::to_array<Function>({
    UNARY(sqrt),
    {"rsqrt", [](const Tensor& x, const Tensor&) { return rsqrt(x); },
     [](Real x, Real) { return 1 / std::sqrt(x); }},
    UNARY(exp),
    UNARY(expm1),
    UNARY(log),
    UNARY(log1p),
    UNARY(log2),
    UNARY(log10),
    UNARY(sin),
    UNARY(cos),
    UNARY(tan),
    UNARY(asin),
    UNARY(acos),
    UNARY(atan),
    UNARY(sinh),
    UNARY(cosh),
    UNARY(tanh),
    UNARY(asinh),
    UNARY(acosh),
    UNARY(atanh),
    UNARY(exp2),
    UNARY(cbrt),
    UNARY(erf),
    UNARY(erfc),
    {"erfinv", [](const Tensor& x, const Tensor&) { return erfinv(x); }, inverse_erf},
    // These have zeros, near which only their absolute error is small.
    {"lgamma", [](const Tensor& x, const Tensor&) { return lgamma(x); },
     [](Real x, Real) { return std::lgamma(x); }, 1},
    {"digamma", [](const Tensor& x, const Tensor&) { return digamma(x); }, exact_digamma, 1},
    {"i0", [](const Tensor& x, const Tensor&) { return i0(x); }, exact_i0},
    BINARY(pow),
    BINARY(atan2),
    BINARY(hypot),
});

// Any bits, which reach every exponent, and then the ranges in which the functions bend, cross
// zero and overflow. For the half types the first part is every value.
Tensor arguments(DType dtype, Generator& random) {
  const Shape shape = {kDrawsOfEachKind};
  const auto words = [&] { return random.integers(0, int64_t{1} << 32, shape, DType::u64); };
  const int bits = finfo(dtype).bits;
  Tensors parts = {bitcast(bits == 16   ? arange(kDrawsOfEachKind, DType::u16)
                           : bits == 32 ? words().astype(DType::u32)
                                        : words() << 32 | words(),
                           dtype)};
  for (const double radius : {0.01, 1.0, 4.0, 20.0, 110.0, 760.0}) {
    parts.push_back(((2 * random.uniform(shape, DType::f64) - 1) * radius).astype(dtype));
  }
  parts.push_back((1 + random.normal(shape, DType::f64) / 100).astype(dtype));
  return concat(parts).eval();
}

// In units of the spacing of the dtype's values at the exact result. Infinity counts as the value
// after the largest.
double error_in_ulps(Real actual, Real exact, const FloatInfo& info, Real least_magnitude) {
  if (std::isnan(actual) || std::isnan(exact)) {
    return std::isnan(actual) == std::isnan(exact) ? 0 : INFINITY;
  }
  const Real overflow = std::ldexp(Real{1}, std::ilogb(info.max) + 1);
  const Real magnitude =
      std::clamp<Real>(std::max(std::abs(exact), least_magnitude), info.smallest_normal, info.max);
  const Real distance =
      std::abs(std::clamp(actual, -overflow, overflow) - std::clamp(exact, -overflow, overflow));
  return static_cast<double>(distance / std::ldexp(Real{info.eps}, std::ilogb(magnitude)));
}

double largest_error(const Function& function, DType dtype) {
  Generator random(1);
  const Tensor x = arguments(dtype, random);
  // Shuffled, so that each kind of argument meets each other.
  const Tensor y = take(arguments(dtype, random), random.integers(0, x.size(), x.shape())).eval();
  const std::vector<double> xs = x.to_vector<double>();
  const std::vector<double> ys = y.to_vector<double>();
  const std::vector<double> results = function.compute(x, y).eval().to_vector<double>();
  const FloatInfo info = finfo(dtype);
  double largest = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    largest = std::max(largest, error_in_ulps(results[i], function.reference(xs[i], ys[i]), info,
                                              function.least_magnitude));
  }
  return largest;
}

}  // namespace

int main() {
  try {
    std::cout << "| on " << default_device() << " |";
    for (const DType dtype : kDTypes) std::cout << " " << dtype << " |";
    std::cout << "\n|---|--:|--:|--:|--:|\n";
    for (const Function& function : kFunctions) {
      std::printf("| `%s` |", function.name);
      for (const DType dtype : kDTypes) std::printf(" %.2f |", largest_error(function, dtype));
      std::printf("\n");
    }
  } catch (const Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
