// Special functions that not every device's library has, written with those that it does.
#include <cmath>
#include <numbers>

#include "braze/braze.h"
#include "frontend/ops/selection.h"
#include "frontend/trace/composite.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

namespace {

// `f` takes and gives f32 or f64.
Tensor special_function(const char* name, Input& x, Tensor (*f)(const Tensor&)) {
  const Call call(name, x.location());
  if (const Selector select = unselect(x)) return select(special_function(name, x, f));
  return composite(name, {&x.tensor(), 1}, {}, [f](const Tensors& in) {
    const DType dtype = in[0].dtype();
    if (is_complex(dtype)) fail("is not defined for ", describe(in[0]));
    return cast(f(cast(in[0], working_float(dtype))), as_float(dtype));
  });
}

struct NumbersLike {
  const Tensor& like;
  Tensor operator()(double value) const { return constant_like(value, like); }
};

// The coefficients start with the constant.
Tensor horner(const Tensor& x, absl::Span<const double> coefficients) {
  Tensor sum = constant_like(coefficients.back(), x);
  for (size_t i = coefficients.size() - 1; i-- > 0;)
    sum = sum * x + constant_like(coefficients[i], x);
  return sum;
}

// Winitzki's approximation has three digits, and each step of Halley's method triples them.
Tensor inverse_of_erf(const Tensor& x) {
  constexpr double kShape = 0.147;
  const NumbersLike number{x};
  const Tensor y = abs(x);
  const Tensor tail = number(1) - y;
  const Tensor depth = -log(minimum(tail * (number(1) + y), number(1)));
  const Tensor middle = number(2 / (std::numbers::pi * kShape)) - number(0.5) * depth;
  const Tensor scaled = abs(depth) * number(1 / kShape);
  Tensor z = sqrt(scaled / (sqrt(middle * middle + scaled) + middle));
  for (int step = x.dtype() == DType::f64 ? 3 : 2; step > 0; --step) {
    const Tensor excess = where(y > number(0.5), tail - erfc(z), erf(z) - y);
    const Tensor newton = excess * exp(z * z) * number(0.5 / std::numbers::inv_sqrtpi);
    z -= newton / (number(1) + z * newton);
  }
  return copysign(where(tail == number(0), number(INFINITY), z), x);
}

// The recurrence moves the argument up to where the asymptotic series is exact enough.
Tensor log_derivative_of_gamma(const Tensor& x) {
  // Bernoulli's numbers B(2k), over 2k.
  constexpr std::array kSeries = {1. / 12,  -1. / 120,     1. / 252, -1. / 240,
                                  1. / 132, -691. / 32760, 1. / 12};
  const bool is_double = x.dtype() == DType::f64;
  const NumbersLike number{x};
  const Tensor is_reflected = x < number(0);
  const Tensor z = where(is_reflected, number(1) - x, x);
  const int shift = is_double ? 10 : 5;
  const Tensor inverse = reciprocal(z + number(shift));
  const Tensor squared = inverse * inverse;
  Tensor less = number(0.5) * inverse +
                squared * horner(squared, absl::MakeConstSpan(kSeries).first(is_double ? 7 : 4));
  for (int k = shift - 1; k > 0; --k) less += reciprocal(z + number(k));
  const Tensor direct = log(z + number(shift)) - less - reciprocal(z);
  const Tensor turns = where(is_reflected, x - round(x), number(0.25));
  const Tensor pole = number(std::numbers::pi) / tan(number(std::numbers::pi) * turns);
  return where(is_reflected, where(turns == number(0), number(NAN), direct - pole), direct);
}

// Small arguments go by the recurrence to Taylor's series about 2, which keeps the digits near the
// zeros at 1 and 2. Large ones take Stirling's series.
Tensor log_of_gamma(const Tensor& x) {
  constexpr int kFar = 8;
  // Bernoulli's numbers B(2k), over 2k (2k - 1).
  constexpr std::array kStirling = {1. / 12,   -1. / 360,      1. / 1260, -1. / 1680,
                                    1. / 1188, -691. / 360360, 1. / 156,  -3617. / 122400};
  const bool is_double = x.dtype() == DType::f64;
  const NumbersLike number{x};
  const Tensor is_reflected = x < number(-0.5);
  const Tensor z = where(is_reflected, -x, x);
  const Tensor whole = round(z);
  const Tensor rest = z - whole;

  std::vector<double> taylor = {1 - std::numbers::egamma};
  for (int k = 2; k < (is_double ? 28 : 13); ++k)
    taylor.push_back(static_cast<double>((k % 2 == 0 ? 1 : -1) * (std::riemann_zetal(k) - 1) / k));
  Tensor factors = where(whole == number(0), abs(z), number(1));
  for (int k = 1; k < kFar - 1; ++k)
    factors *= where(whole >= number(k + 2), z - number(k), number(1));
  const Tensor near = rest * horner(rest, taylor) +
                      where(whole < number(2), -log1p(rest) - log(factors), log(factors));

  const Tensor inverse = reciprocal(z);
  const Tensor far =
      (z - number(0.5)) * (log(z) - number(1)) + number(std::log(2 * std::numbers::pi) / 2 - 0.5) +
      inverse * horner(inverse * inverse, absl::MakeConstSpan(kStirling).first(is_double ? 8 : 3));
  const Tensor direct = where(z < number(kFar), near, far);
  const Tensor wave = abs(z * sin(number(std::numbers::pi) * rest)) * number(std::numbers::inv_pi);
  const Tensor is_pole = isinf(x) || (is_reflected && rest == number(0));
  return where(is_pole, number(INFINITY),
               where(is_reflected, -log(wave) - direct, direct + number(0)));
}

// The power series, whose terms are all positive, and past `far` the asymptotic one.
Tensor bessel_i0(const Tensor& x) {
  const bool is_double = x.dtype() == DType::f64;
  const NumbersLike number{x};
  const auto series = [](int terms, double (*ratio)(double k)) {
    std::vector<double> coefficients = {1};
    for (int k = 1; k < terms; ++k) coefficients.push_back(coefficients.back() * ratio(k));
    return coefficients;
  };
  const Tensor far = number(is_double ? 20 : 9);
  const Tensor is_near = abs(x) < far;
  const Tensor half = where(is_near, x, number(0)) * number(0.5);
  const Tensor near =
      horner(half * half, series(is_double ? 37 : 17, [](double k) { return 1 / (k * k); }));
  // Past this even f64 has overflowed.
  const Tensor z = minimum(where(is_near, far, abs(x)), number(1000));
  const Tensor sum = horner(reciprocal(z), series(is_double ? 28 : 12, [](double k) {
                              return (2 * k - 1) * (2 * k - 1) / (8 * k);
                            }));
  const Tensor root = exp(number(0.5) * z);
  return where(is_near, near, root * (sum / sqrt(number(2 * std::numbers::pi) * z)) * root);
}

}  // namespace

Tensor erfinv(Input x) { return special_function("erfinv", x, inverse_of_erf); }
Tensor lgamma(Input x) { return special_function("lgamma", x, log_of_gamma); }
Tensor digamma(Input x) { return special_function("digamma", x, log_derivative_of_gamma); }
Tensor i0(Input x) { return special_function("i0", x, bessel_i0); }

}  // namespace braze
