// Elementwise functions, under the Array API standard's names.
#pragma once

#include "braze/tensor.h"

namespace braze {

// These keep the dtype. `round` takes ties to even.
[[nodiscard]] Tensor abs(Input x);
[[nodiscard]] Tensor sign(Input x);
[[nodiscard]] Tensor floor(Input x);
[[nodiscard]] Tensor ceil(Input x);
[[nodiscard]] Tensor trunc(Input x);
[[nodiscard]] Tensor round(Input x);
[[nodiscard]] Tensor square(Input x);
[[nodiscard]] Tensor conj(Input x);

// c128 if the parts promote to f64, and otherwise c64.
[[nodiscard]] Tensor complex(Operand real, Operand imaginary);
// Of a complex tensor these give floats, as abs does. A real one has no imaginary part.
[[nodiscard]] Tensor real(Input x);
[[nodiscard]] Tensor imag(Input x);
[[nodiscard]] Tensor angle(Input x);  // from -pi to pi

// These give the default float for integers and bools.
[[nodiscard]] Tensor sqrt(Input x);
[[nodiscard]] Tensor rsqrt(Input x);
[[nodiscard]] Tensor exp(Input x);
[[nodiscard]] Tensor expm1(Input x);
[[nodiscard]] Tensor log(Input x);
[[nodiscard]] Tensor log1p(Input x);
[[nodiscard]] Tensor log2(Input x);
[[nodiscard]] Tensor log10(Input x);
[[nodiscard]] Tensor sin(Input x);
[[nodiscard]] Tensor cos(Input x);
[[nodiscard]] Tensor tan(Input x);
[[nodiscard]] Tensor asin(Input x);
[[nodiscard]] Tensor acos(Input x);
[[nodiscard]] Tensor atan(Input x);
[[nodiscard]] Tensor sinh(Input x);
[[nodiscard]] Tensor cosh(Input x);
[[nodiscard]] Tensor tanh(Input x);
[[nodiscard]] Tensor asinh(Input x);
[[nodiscard]] Tensor acosh(Input x);
[[nodiscard]] Tensor atanh(Input x);
[[nodiscard]] Tensor exp2(Input x);
[[nodiscard]] Tensor cbrt(Input x);
[[nodiscard]] Tensor erf(Input x);
[[nodiscard]] Tensor erfc(Input x);
[[nodiscard]] Tensor erfinv(Input x);
[[nodiscard]] Tensor lgamma(Input x);   // the logarithm of the gamma function's magnitude
[[nodiscard]] Tensor digamma(Input x);  // its derivative
[[nodiscard]] Tensor i0(Input x);  // the modified Bessel function of the first kind and order 0
[[nodiscard]] Tensor atan2(Operand y, Operand x);
[[nodiscard]] Tensor hypot(Operand a, Operand b);
[[nodiscard]] Tensor copysign(Operand magnitude, Operand sign);
[[nodiscard]] Tensor reciprocal(Input x);
[[nodiscard]] Tensor logaddexp(Operand a, Operand b);  // log(exp(a) + exp(b)), without overflow
[[nodiscard]] Tensor nextafter(Operand from, Operand towards);

[[nodiscard]] Tensor isnan(Input x);
[[nodiscard]] Tensor isinf(Input x);
[[nodiscard]] Tensor isfinite(Input x);
[[nodiscard]] Tensor signbit(Input x);
// By default the infinities become the dtype's largest finite values.
[[nodiscard]] Tensor nan_to_num(Input x, double nan = 0, std::optional<double> positive = {},
                                std::optional<double> negative = {});

// |a - b| <= absolute + relative * |b|. An infinity is close to itself, and NaN to nothing.
[[nodiscard]] Tensor isclose(Operand a, Operand b, double relative = 1e-5, double absolute = 1e-8);
// Whether all elements are. Waits.
[[nodiscard]] bool allclose(Operand a, Operand b, double relative = 1e-5, double absolute = 1e-8);

[[nodiscard]] Tensor pow(Operand base, Operand exponent);
[[nodiscard]] Tensor floor_divide(Operand a, Operand b);
[[nodiscard]] Tensor remainder(Operand a, Operand b);  // a % b
[[nodiscard]] Tensor fmod(Operand a, Operand b);       // as in C, with the sign of `a`

// NaN propagates.
[[nodiscard]] Tensor maximum(Operand a, Operand b);
[[nodiscard]] Tensor minimum(Operand a, Operand b);
[[nodiscard]] Tensor clip(Input x, Operand low, Operand high);
[[nodiscard]] Tensor clip(Input x, Operand low, std::nullopt_t no_high = none);
[[nodiscard]] Tensor clip(Input x, std::nullopt_t no_low, Operand high);

[[nodiscard]] Tensor where(Operand condition, Operand if_true, Operand if_false);

[[nodiscard]] Tensor astype(Input x, DType dtype);
// The same bits as another dtype of the same size.
[[nodiscard]] Tensor bitcast(Input x, DType dtype);

}  // namespace braze
