// Complex arithmetic is traced as real arithmetic on the parts. So fusion and the transforms treat
// it like any other, and the graph's complex values are only ever moved, transformed or solved for.
#pragma once

#include "frontend/trace/trace.h"

namespace braze::frontend {

// Both have one shape, and are f32 or f64.
Tensor from_parts(const Tensor& real, const Tensor& imaginary);

// The parts of a complex tensor. Those of a real one are itself and zeros.
struct Parts {
  Tensor x;
  Tensor y;

  static Parts of(const Tensor& z);
  [[nodiscard]] Tensor joined() const { return from_parts(x, y); }
};

// What trace() would give if `op` took complex numbers. Throws if it is not defined for them. One
// of an elementwise operation's two operands may be real.
Tensor trace_on_parts(ir::Op op, DType dtype, const Shape& shape, absl::Span<const Tensor> operands,
                      Extents attributes);

// A call with this name before that of an op is the op's holomorphic function.
inline constexpr std::string_view kComplexPrefix = "complex_";

// The conjugate of x.T().
Tensor adjoint(const Tensor& x);
// x times its conjugate, as a real tensor.
Tensor squared_magnitude(const Tensor& x);

}  // namespace braze::frontend
