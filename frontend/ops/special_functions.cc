// Special functions that not every device's library has, written with those that it does.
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
    return cast(f(cast(in[0], working_float(dtype))), as_float(dtype));
  });
}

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
  const auto number = [&](double value) { return constant_like(value, x); };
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
  const auto number = [&](double value) { return constant_like(value, x); };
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

// The power series, whose terms are all positive, and past `far` the asymptotic one.
Tensor bessel_i0(const Tensor& x) {
  const bool is_double = x.dtype() == DType::f64;
  const auto number = [&](double value) { return constant_like(value, x); };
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
Tensor digamma(Input x) { return special_function("digamma", x, log_derivative_of_gamma); }
Tensor i0(Input x) { return special_function("i0", x, bessel_i0); }

}  // namespace braze
