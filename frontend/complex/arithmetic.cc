#include "frontend/complex/arithmetic.h"

#include "braze/braze.h"
#include "braze/control.h"
#include "frontend/complex/functions.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/composite.h"
#include "frontend/trace/operands.h"

namespace braze::frontend {
namespace {

using ir::Op;

Tensor converted(const Tensor& z, DType dtype) {
  const DType part = part_dtype(dtype);
  if (!is_complex(z.dtype())) return Parts::of(cast(z, part)).joined();
  const auto [x, y] = Parts::of(z);
  if (dtype == DType::boolean) return x || y;
  if (!is_complex(dtype))
    fail("cannot convert ", describe(z), " to ", describe(dtype), "; take its real part or abs");
  return from_parts(cast(x, part), cast(y, part));
}

// Of `product`, which is linear in each operand.
template <class Product>
Tensor multiplied(const Tensor& z, const Tensor& w, Product product) {
  const auto [a, b] = Parts::of(z);
  const auto [c, d] = Parts::of(w);
  if (!is_complex(z.dtype())) return from_parts(product(a, c), product(a, d));
  if (!is_complex(w.dtype())) return from_parts(product(a, c), product(b, c));
  return from_parts(product(a, c) - product(b, d), product(a, d) + product(b, c));
}

// Of an operation that is_plain().
Tensor plain_arithmetic(Op op, const Tensor& z, const Tensor& w) {
  const auto [a, b] = Parts::of(z);
  const auto [c, d] = Parts::of(w);
  const bool are_complex = is_complex(z.dtype()) && is_complex(w.dtype());
  if (op == Op::kAdd) return from_parts(a + c, are_complex ? b + d : is_complex(z.dtype()) ? b : d);
  if (op == Op::kSubtract) return from_parts(a - c, b - d);
  if (op == Op::kMultiply) return multiplied(z, w, std::multiplies());
  if (op == Op::kDivide) return from_parts(a / c, b / c);
  if (op == Op::kEqual) return a == c && b == d;
  if (op == Op::kNotEqual) return a != c || b != d;
  if (op == Op::kNegate) return from_parts(-a, -b);
  if (op == Op::kRound) return from_parts(round(a), round(b));
  if (op == Op::kAbs) return hypot(a, b);
  // The modulus of the halves does not overflow. At 0 the result is constant, and so has no slope.
  const Tensor zero = constant_like(0, a);
  const Tensor one = constant_like(1, a);
  const Tensor scale = where(maximum(abs(a), abs(b)) > one, constant_like(0.5, a), one);
  const Tensor is_zero = a == zero && b == zero;
  const Tensor size = hypot(where(is_zero, one, a * scale), b * scale);
  return from_parts(where(is_zero, zero, a * scale / size), where(is_zero, zero, b * scale / size));
}

bool is_plain(Op op, const Tensor& last) {
  constexpr std::array kPlain = {Op::kAdd,   Op::kSubtract, Op::kMultiply,
                                 Op::kEqual, Op::kNotEqual, Op::kNegate,
                                 Op::kRound, Op::kAbs,      Op::kSign};
  return std::ranges::count(kPlain, op) > 0 || (op == Op::kDivide && !is_complex(last.dtype()));
}

// By halves, so that the graph stays small.
Tensor product_along(Tensor z, int axis) {
  for (int64_t length = z.shape()[axis]; length > 1; length = z.shape()[axis]) {
    const int64_t half = length / 2;
    const Tensor halved =
        along_axis(z, axis, slice(0, half)) * along_axis(z, axis, slice(half, 2 * half));
    z = length % 2 == 0 ? halved : concat({halved, along_axis(z, axis, slice(-1, none))}, axis);
  }
  return z;
}

Tensor cumulative_product(const Tensor& z, int axis) {
  const auto combine = [site = Call::site()](const Tensors& earlier, const Tensors& later) {
    const ResumedCall call(site);
    return Tensors{earlier[0] * later[0]};
  };
  return associative_scan(combine, {z}, axis)[0];
}

}  // namespace

Tensor from_parts(const Tensor& real, const Tensor& imaginary) {
  return trace(Op::kComplex, complex_dtype(real.dtype()), real.shape(), {real, imaginary});
}

Parts Parts::of(const Tensor& z) {
  if (!is_complex(z.dtype())) return {z, constant_like(0, z)};
  return {trace(Op::kReal, part_dtype(z.dtype()), z.shape(), {z}),
          trace(Op::kImag, part_dtype(z.dtype()), z.shape(), {z})};
}

Tensor trace_on_parts(Op op, DType dtype, const Shape& shape, absl::Span<const Tensor> operands,
                      Extents attributes) {
  const Tensor& z = operands.front();
  const Tensor& last = operands.back();
  if (op == Op::kCast) return converted(z, dtype);
  const auto on_reals = [&](const auto&... reals) {
    return trace(op, part_dtype(dtype), shape, {reals...}, attributes);
  };
  if (op == Op::kSelect) {
    const auto [a, b] = Parts::of(operands[1]);
    const auto [c, d] = Parts::of(last);
    return from_parts(on_reals(z, a, c), on_reals(z, b, d));
  }
  if (op == Op::kSum || op == Op::kMean || op == Op::kCumulativeSum)
    return from_parts(on_reals(real(z)), on_reals(imag(z)));
  if (op == Op::kSegmentSum) return from_parts(on_reals(real(z), last), on_reals(imag(z), last));
  if (op == Op::kMatmul) return multiplied(z, last, on_reals);
  if (op == Op::kCumulativeProd) return cumulative_product(z, static_cast<int>(attributes[0]));
  if (op == Op::kProd) {
    Tensor product = z;
    for (const int64_t axis : attributes) product = product_along(product, static_cast<int>(axis));
    return product;
  }
  if (is_plain(op, last)) {
    return composite("on_parts", operands, {static_cast<int64_t>(op)}, [op](const Tensors& in) {
      return plain_arithmetic(op, in.front(), in.back());
    });
  }
  const ComplexFunction function = find_complex_function(op);
  if (function == nullptr) fail("is not defined for ", describe(is_complex(z.dtype()) ? z : last));
  Tensors arguments;
  for (const Tensor& operand : operands) arguments.push_back(cast(operand, dtype));
  return composite(std::string(kComplexPrefix).append(ir::name(op)), arguments, {},
                   [function](const Tensors& in) {
                     return function(Parts::of(in.front()), Parts::of(in.back())).joined();
                   });
}

Tensor adjoint(const Tensor& x) { return conj(x.T()); }

Tensor squared_magnitude(const Tensor& x) {
  if (!is_complex(x.dtype())) return x * x;
  const auto [a, b] = Parts::of(x);
  return a * a + b * b;
}

}  // namespace braze::frontend
