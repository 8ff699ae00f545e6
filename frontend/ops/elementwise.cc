#include "braze/elementwise.h"

#include <array>
#include <limits>

#include "braze/creation.h"
#include "braze/operators.h"
#include "braze/reductions.h"
#include "braze/type_info.h"
#include "frontend/complex/arithmetic.h"
#include "frontend/ops/comparisons.h"
#include "frontend/ops/selection.h"
#include "frontend/trace/composite.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;
using ir::Op;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The op table's names are string literals.
const char* name_of(Op op) { return ir::name(op).data(); }

Tensor of_floats(Op op, Input& x) {
  const Call call(name_of(op), x.location());
  if (const Selector select = unselect(x)) return select(of_floats(op, x));
  const DType given = x.tensor().dtype();
  const DType dtype = as_float(given);
  // These depend on an integer's last digits.
  if (is_integer(given) && (op == Op::kSin || op == Op::kCos || op == Op::kTan)) {
    return cast(unary(op, working_float(given), std::move(Access::tensor(x))), dtype);
  }
  return unary(op, dtype, std::move(Access::tensor(x)));
}

Tensor of_floats(Op op, Operand& a, Operand& b) {
  const Call call(name_of(op), Access::location(a));
  if (const Selector select = unselect(a, b)) return select(of_floats(op, a, b));
  const DType dtype = as_float(common_dtype(a, b));
  return binary(op, dtype, std::move(a), std::move(b));
}

Tensor to_whole_number(Op op, Input& x) {
  const Call call(name_of(op), x.location());
  if (const Selector select = unselect(x)) return select(to_whole_number(op, x));
  return is_inexact(x.tensor().dtype()) ? of_floats(op, x) : x.tensor();
}

// NumPy also multiplies complex numbers up to here, which keeps whole results exact.
constexpr int kMostFactors = 100;

Tensor whole_power(const Tensor& z, int power) {
  if (power < 0) return reciprocal(whole_power(z, -power));
  if (power < 2) return power == 0 ? constant_like(1, z) : z;
  const Tensor even = square(whole_power(z, power / 2));
  return power % 2 == 0 ? even : even * z;
}

// A square is rounded correctly and a cube is within 2 ulp, and both have pow's special cases.
std::optional<Tensor> small_power(const Operand& base, const Operand& exponent, DType dtype) {
  if (is_scalar(base) || !is_scalar(exponent)) return std::nullopt;
  const double power = scalar_value(exponent);
  if (is_complex(dtype_of(exponent))) return std::nullopt;
  if (is_complex(dtype) && power == std::round(power) && std::abs(power) < kMostFactors)
    return whole_power(Access::tensor(base), static_cast<int>(power));
  if (power != 1 && power != 2 && power != 3) return std::nullopt;
  Tensor x = cast(Access::tensor(base), dtype);
  if (power == 1) return x;
  if (power == 2) return x * x;
  x = cast(std::move(x), arithmetic_dtype(dtype));
  return cast(x * x * x, dtype);
}

// Both operands, broadcast and in the float dtype that they promote to.
std::pair<Tensor, Tensor> as_floats(Operand& a, Operand& b) {
  const Layout layout = common_layout({&a, &b});
  const DType dtype = as_float(common_dtype(a, b));
  return {conform(std::move(a), dtype, layout), conform(std::move(b), dtype, layout)};
}

// A scalar bound beyond the far end of an integer dtype changes nothing.
Tensor bounded(Op op, Tensor x, Operand bound) {
  if (const Selector select = unselect(x, bound)) return select(bounded(op, x, bound));
  if (is_integer(x.dtype()) && is_scalar(bound) && is_integer(dtype_of(bound))) {
    const ir::DType dtype = to_ir(x.dtype());
    const double value = scalar_value(bound);
    const bool is_idle = op == Op::kMaximum ? value < ir::to_double(ir::lowest(dtype), dtype)
                                            : value > ir::to_double(ir::highest(dtype), dtype);
    if (is_idle) return x;
  }
  return op == Op::kMaximum ? maximum(x, std::move(bound)) : minimum(x, std::move(bound));
}

// In a float dtype that has infinities to compare with.
Tensor with_infinities(const Tensor& x) {
  const DType dtype = as_float(x.dtype());
  return cast(x, ir::has_infinity(to_ir(dtype)) ? dtype : arithmetic_dtype(dtype));
}

Tensor signed_bits(const Tensor& floats) {
  return bitcast(floats, signed_dtype_like(floats.dtype()));
}

}  // namespace

Tensor Tensor::astype(DType dtype, Location location) const {
  const Call call("astype", location);
  Tensor x = *this;
  if (const Selector select = unselect(x)) return select(x.astype(dtype));
  return cast(std::move(x), dtype);
}

Tensor astype(Input x, DType dtype) { return x.tensor().astype(dtype, x.location()); }

Tensor bitcast(Input x, DType dtype) {
  const Call call("bitcast", x.location());
  if (const Selector select = unselect(x)) return select(bitcast(x, dtype));
  const Tensor& tensor = x.tensor();
  if (tensor.dtype() == dtype) return tensor;
  if (dtype == DType::boolean || is_complex(dtype) || is_complex(tensor.dtype()) ||
      ir::byte_size(to_ir(dtype)) != ir::byte_size(to_ir(tensor.dtype()))) {
    fail("cannot read the bits of ", describe(tensor), " as ", describe(dtype));
  }
  if (tensor.dtype() == DType::boolean) return cast(tensor, dtype);
  return trace(Op::kBitcast, dtype, tensor.shape(), {tensor});
}

Tensor abs(Input x) {
  const Call call("abs", x.location());
  if (const Selector select = unselect(x)) return select(abs(x));
  const DType dtype = x.tensor().dtype();
  if (dtype == DType::boolean) return x.tensor();
  return unary(Op::kAbs, dtype, std::move(Access::tensor(x)));
}

Tensor sign(Input x) {
  const Call call("sign", x.location());
  if (const Selector select = unselect(x)) return select(sign(x));
  const DType dtype = x.tensor().dtype();
  return unary(Op::kSign, dtype, std::move(Access::tensor(x)));
}

Tensor floor(Input x) { return to_whole_number(Op::kFloor, x); }
Tensor ceil(Input x) { return to_whole_number(Op::kCeil, x); }
Tensor trunc(Input x) { return to_whole_number(Op::kTrunc, x); }
Tensor round(Input x) { return to_whole_number(Op::kRound, x); }

Tensor sqrt(Input x) { return of_floats(Op::kSqrt, x); }
Tensor rsqrt(Input x) { return of_floats(Op::kRsqrt, x); }
Tensor exp(Input x) { return of_floats(Op::kExp, x); }
Tensor expm1(Input x) { return of_floats(Op::kExpm1, x); }
Tensor log(Input x) { return of_floats(Op::kLog, x); }
Tensor log1p(Input x) { return of_floats(Op::kLog1p, x); }
Tensor log2(Input x) { return of_floats(Op::kLog2, x); }
Tensor log10(Input x) { return of_floats(Op::kLog10, x); }
Tensor sin(Input x) { return of_floats(Op::kSin, x); }
Tensor cos(Input x) { return of_floats(Op::kCos, x); }
Tensor tan(Input x) { return of_floats(Op::kTan, x); }
Tensor asin(Input x) { return of_floats(Op::kAsin, x); }
Tensor acos(Input x) { return of_floats(Op::kAcos, x); }
Tensor atan(Input x) { return of_floats(Op::kAtan, x); }
Tensor sinh(Input x) { return of_floats(Op::kSinh, x); }
Tensor cosh(Input x) { return of_floats(Op::kCosh, x); }
Tensor tanh(Input x) { return of_floats(Op::kTanh, x); }
Tensor asinh(Input x) { return of_floats(Op::kAsinh, x); }
Tensor acosh(Input x) { return of_floats(Op::kAcosh, x); }
Tensor atanh(Input x) { return of_floats(Op::kAtanh, x); }
Tensor exp2(Input x) { return of_floats(Op::kExp2, x); }
Tensor cbrt(Input x) { return of_floats(Op::kCbrt, x); }
Tensor erfc(Input x) { return of_floats(Op::kErfc, x); }
Tensor erf(Input x) { return of_floats(Op::kErf, x); }
Tensor atan2(Operand y, Operand x) { return of_floats(Op::kAtan2, y, x); }
Tensor hypot(Operand a, Operand b) { return of_floats(Op::kHypot, a, b); }
Tensor copysign(Operand magnitude, Operand sign) {
  return of_floats(Op::kCopySign, magnitude, sign);
}

Tensor isnan(Input x) {
  const Call call("isnan", x.location());
  return x.tensor() != x.tensor();  // NOLINT(misc-redundant-expression)
}

Tensor isinf(Input x) {
  const Call call("isinf", x.location());
  if (const Selector select = unselect(x)) return select(isinf(x));
  if (is_complex(x.tensor().dtype())) return isinf(real(x)) || isinf(imag(x));
  const Tensor magnitude = abs(with_infinities(x.tensor()));
  return magnitude == constant_like(kInfinity, magnitude);
}

Tensor isfinite(Input x) {
  const Call call("isfinite", x.location());
  if (const Selector select = unselect(x)) return select(isfinite(x));
  if (is_complex(x.tensor().dtype())) return isfinite(real(x)) && isfinite(imag(x));
  const Tensor magnitude = abs(with_infinities(x.tensor()));
  return magnitude < constant_like(kInfinity, magnitude);
}

Tensor pow(Operand base, Operand exponent) {
  const Call call("pow", Access::location(base));
  if (const Selector select = unselect(base, exponent)) return select(pow(base, exponent));
  DType dtype = common_dtype(base, exponent);
  if (dtype == DType::boolean) dtype = DType::i8;
  if (is_integer(dtype) && Access::scalar_dtype(exponent) == DType::i64 &&
      static_cast<int64_t>(Access::bits(exponent)) < 0) {
    fail("integers have no negative powers: ", describe(base), " and ", describe(exponent));
  }
  if (std::optional<Tensor> product = small_power(base, exponent, dtype))
    return *std::move(product);
  return binary(Op::kPow, dtype, std::move(base), std::move(exponent));
}

Tensor clip(Input x, Operand low, Operand high) {
  const Call call("clip", x.location());
  if (const Selector select = unselect(x, low, high)) return select(clip(x, low, high));
  Operand value = x;
  const Layout layout = common_layout({&value, &low, &high});
  // All three decide the dtype, so that a scalar bound is not first made to fit a narrower one.
  DType dtype = x.tensor().dtype();
  for (const Operand* bound : {&low, &high}) {
    if (!is_scalar(*bound)) dtype = promote(dtype, dtype_of(*bound));
  }
  for (const Operand* bound : {&low, &high}) {
    if (is_scalar(*bound)) dtype = promote_with_scalar(dtype, dtype_of(*bound));
  }
  return bounded(Op::kMinimum,
                 bounded(Op::kMaximum, conform(std::move(value), dtype, layout), std::move(low)),
                 std::move(high));
}

Tensor clip(Input x, Operand low, std::nullopt_t /*no_high*/) {
  const Call call("clip", x.location());
  return bounded(Op::kMaximum, x.tensor(), std::move(low));
}

Tensor clip(Input x, std::nullopt_t /*no_low*/, Operand high) {
  const Call call("clip", x.location());
  return bounded(Op::kMinimum, x.tensor(), std::move(high));
}

Tensor where(Operand condition, Operand if_true, Operand if_false) {
  const Call call("where", Access::location(condition));
  if (const Selector select = unselect(condition, if_true, if_false))
    return select(where(condition, if_true, if_false));
  const Layout layout = common_layout({&condition, &if_true, &if_false});
  const DType dtype = common_dtype(if_true, if_false);
  std::array operands = {conform(std::move(condition), DType::boolean, layout),
                         conform(std::move(if_true), dtype, layout),
                         conform(std::move(if_false), dtype, layout)};
  return record(Op::kSelect, dtype, layout.shape, layout.device, absl::MakeSpan(operands));
}

Tensor complex(Operand real, Operand imaginary) {
  const Call call("complex", Access::location(real));
  if (const Selector select = unselect(real, imaginary)) return select(complex(real, imaginary));
  if (is_complex(common_dtype(real, imaginary)))
    fail("needs real parts, not ", describe(real), " and ", describe(imaginary));
  const Layout layout = common_layout({&real, &imaginary});
  const DType dtype = arithmetic_dtype(as_float(common_dtype(real, imaginary)));
  return from_parts(conform(std::move(real), dtype, layout),
                    conform(std::move(imaginary), dtype, layout));
}

Tensor real(Input x) {
  const Call call("real", x.location());
  if (const Selector select = unselect(x)) return select(real(x));
  return is_complex(x.tensor().dtype()) ? Parts::of(x.tensor()).x : x.tensor();
}

Tensor imag(Input x) {
  const Call call("imag", x.location());
  if (const Selector select = unselect(x)) return select(imag(x));
  return Parts::of(x.tensor()).y;
}

Tensor conj(Input x) {
  const Call call("conj", x.location());
  if (const Selector select = unselect(x)) return select(conj(x));
  if (!is_complex(x.tensor().dtype())) return x.tensor();
  const auto [a, b] = Parts::of(x.tensor());
  return from_parts(a, -b);
}

Tensor angle(Input x) {
  const Call call("angle", x.location());
  if (const Selector select = unselect(x)) return select(angle(x));
  const auto [a, b] = Parts::of(x.tensor());
  // At 0 the slope is 0, as in PyTorch, and the signs of the zeros decide the angle.
  const Tensor is_zero = a == 0 && b == 0;
  return atan2(where(is_zero, copysign(constant_like(0, b), b), b),
               where(is_zero, copysign(constant_like(1, a), a), a));
}

Tensor square(Input x) {
  const Call call("square", x.location());
  return x.tensor() * x.tensor();
}

Tensor reciprocal(Input x) {
  const Call call("reciprocal", x.location());
  if (const Selector select = unselect(x)) return select(reciprocal(x));
  return constant(1, as_float(x.tensor().dtype()), x.tensor().shape(), x.tensor().device()) / x;
}

Tensor signbit(Input x) {
  const Call call("signbit", x.location());
  if (const Selector select = unselect(x)) return select(signbit(x));
  const Tensor bits = is_float(x.tensor().dtype()) ? signed_bits(x.tensor()) : x.tensor();
  return bits < constant_like(0, bits);
}

Tensor logaddexp(Operand a, Operand b) {
  const Call call("logaddexp", Access::location(a));
  if (const Selector select = unselect(a, b)) return select(logaddexp(a, b));
  const auto [first, second] = as_floats(a, b);
  return composite("logaddexp", {first, second}, {}, [](const Tensors& in) {
    const Tensor x = cast(in[0], arithmetic_dtype(in[0].dtype()));
    const Tensor y = cast(in[1], x.dtype());
    // Equal infinities have no difference.
    const Tensor gap = where(x == y, constant_like(0, x), abs(x - y));
    return cast(maximum(x, y) + log1p(exp(-gap)), in[0].dtype());
  });
}

Tensor nextafter(Operand from, Operand towards) {
  const Call call("nextafter", Access::location(from));
  if (const Selector select = unselect(from, towards)) return select(nextafter(from, towards));
  const auto [x, y] = as_floats(from, towards);
  // Floats of one sign are in the order of their bits. A zero first takes the sign of its goal.
  const Tensor start = where(x == constant_like(0, x), copysign(x, y), x);
  const Tensor bits = signed_bits(start);
  const Tensor one = constant_like(1, bits);
  const Tensor next = bitcast(where((x < y) != signbit(start), bits + one, bits - one), x.dtype());
  return where(isnan(x), x, where(x < y || y < x, next, y));
}

Tensor fmod(Operand a, Operand b) {
  const Call call("fmod", Access::location(a));
  if (const Selector select = unselect(a, b)) return select(fmod(a, b));
  const Layout layout = common_layout({&a, &b});
  const DType given = common_dtype(a, b);
  const DType dtype = given == DType::boolean ? DType::i8 : given;
  const DType wide = holding_scalars(dtype, a, b);
  const Tensor x = conform(std::move(a), wide, layout);
  const Tensor y = conform(std::move(b), wide, layout);
  if (is_float(dtype)) {
    // Unlike abs, this has a slope at 0.
    const auto with_sign_of_x = [&](const Tensor& z) { return where(signbit(x), -z, z); };
    return cast(with_sign_of_x(remainder(with_sign_of_x(x), abs(y))), dtype);
  }
  const Tensor rest = remainder(x, y);
  return where(rest != constant_like(0, rest) && signbit(x) != signbit(y), rest - y, rest);
}

Tensor nan_to_num(Input x, double nan, std::optional<double> positive,
                  std::optional<double> negative) {
  const Call call("nan_to_num", x.location());
  if (const Selector select = unselect(x)) return select(nan_to_num(x, nan, positive, negative));
  const Tensor& values = x.tensor();
  if (is_complex(values.dtype())) {
    return from_parts(nan_to_num(real(x), nan, positive, negative),
                      nan_to_num(imag(x), nan, positive, negative));
  }
  if (!is_float(values.dtype())) return values;
  const double largest = finfo(values.dtype()).max;
  const Tensor bounded = where(signbit(values), full_like(values, negative.value_or(-largest)),
                               full_like(values, positive.value_or(largest)));
  return where(isnan(values), full_like(values, nan), where(isinf(values), bounded, values));
}

Tensor isclose(Operand a, Operand b, double relative, double absolute) {
  const Call call("isclose", Access::location(a));
  if (const Selector select = unselect(a, b)) return select(isclose(a, b, relative, absolute));
  const Layout layout = common_layout({&a, &b});
  DType common = common_dtype(a, b);
  for (const Operand* operand : {&a, &b}) {
    if (is_complex(common)) break;
    if (!is_float(common) || (!is_scalar(*operand) && is_integer(dtype_of(*operand))))
      common = DType::f64;
    if (is_scalar(*operand)) common = compared_dtype(common, *operand);
  }
  const Tensor x = cast(conform(std::move(a), common, layout), arithmetic_dtype(common));
  const Tensor y = cast(conform(std::move(b), common, layout), x.dtype());
  return x == y || (isfinite(y) && abs(x - y) <= absolute + relative * abs(y));
}

bool allclose(Operand a, Operand b, double relative, double absolute) {
  const Call call("allclose", Access::location(a));
  return all(isclose(std::move(a), std::move(b), relative, absolute)).item<bool>();
}

}  // namespace braze
