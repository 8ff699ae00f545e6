// Promotion and broadcasting of arguments that may be C++ scalars. All throw at the current call.
#pragma once

#include <initializer_list>
#include <string>

#include "frontend/trace/node.h"

namespace braze::frontend {

inline bool is_scalar(const Operand& operand) { return Access::scalar_dtype(operand).has_value(); }
// A tensor's dtype, or a scalar's default: bool, i64 or the default float.
DType dtype_of(const Operand& operand);
std::string describe(const Operand& operand);  // "f32[2,3]", "the scalar 1.5"

DType promote(DType a, DType b);  // of an operation on two tensors
DType promote(absl::Span<const Tensor> tensors);
DType promote_with_scalar(DType tensor, DType scalar);
DType common_dtype(const Operand& a, const Operand& b);
inline bool is_float8(DType dtype) { return ir::is_float8(to_ir(dtype)); }
inline DType as_float(DType dtype) { return is_inexact(dtype) ? dtype : default_float(); }
inline DType arithmetic_dtype(DType dtype) { return from_ir(ir::arithmetic_type(to_ir(dtype))); }
// The narrowest of f32 and f64 that holds every value of a dtype, or else f64. A complex dtype
// stays, as it does in as_float.
DType exact_float(DType dtype);
// What to compute in, for a result that is rounded once to as_float(dtype).
inline DType working_float(DType dtype) { return promote(exact_float(dtype), as_float(dtype)); }
double scalar_value(const Operand& scalar);
// `dtype`, unless it is a float whose normal range lacks the value of one of the scalars. Then the
// next wider float that has it. An 8-bit float has too few digits for any scalar.
DType holding_scalars(DType dtype, const Operand& a, const Operand& b);
DType signed_dtype_like(DType dtype);  // the signed integer of its size
// What sums and products of a dtype are given in.
DType sum_dtype(DType dtype);

// The shape and device that operands share once they are broadcast.
struct Layout {
  Shape shape;
  Device device;
};
Layout common_layout(std::initializer_list<const Operand*> operands);

// A scalar's value in this dtype. An integer must fit an integer dtype.
ir::Bits scalar_bits(const Operand& operand, DType dtype);
// The operand with this dtype and layout, to which it is known to broadcast.
Tensor conform(Operand&& operand, DType dtype, const Layout& layout);

// Checks that `value` can be written into `x`, or into a part of it with this shape, and gives it
// x's dtype. A tensor is not yet broadcast, and a scalar becomes 0-d.
Tensor assignable(Operand&& value, const Tensor& x, const Shape& part);

// An elementwise primitive, computed in `dtype`. With a scalar outside a float dtype's range, it is
// computed in a wider one and rounded once.
Tensor unary(ir::Op op, DType dtype, Tensor&& x);
Tensor binary(ir::Op op, DType dtype, Operand&& a, Operand&& b);

}  // namespace braze::frontend
