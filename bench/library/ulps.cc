// The largest error of each maths function on the default device, as a Markdown table. The
// reference is the C library's long double, which has 11 more bits than f64 on x86-64.
#include <braze/braze.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <limits>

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
};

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
    UNARY(erf),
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
double error_in_ulps(Real actual, Real exact, const FloatInfo& info) {
  if (std::isnan(actual) || std::isnan(exact)) {
    return std::isnan(actual) == std::isnan(exact) ? 0 : INFINITY;
  }
  const Real overflow = std::ldexp(Real{1}, std::ilogb(info.max) + 1);
  const Real magnitude = std::clamp<Real>(std::abs(exact), info.smallest_normal, info.max);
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
    largest = std::max(largest, error_in_ulps(results[i], function.reference(xs[i], ys[i]), info));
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
