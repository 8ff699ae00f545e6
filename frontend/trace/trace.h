// What operations are written with. A public function opens a Call, checks its arguments, and then
// either composes other public functions or records a primitive:
//
//   Tensor outer_sum(Input a, Input b) {
//     const Call call("outer_sum", a.location());
//     if (a.tensor().ndim() != 1) fail("needs vectors, not ", describe(a.tensor()));
//     return a.tensor()[{slice(), newaxis}] + b;
//   }
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "braze/tensor.h"
#include "frontend/trace/call.h"
#include "frontend/trace/shape.h"
#include "ir/op.h"
#include "ir/type.h"

namespace braze::frontend {

constexpr ir::DType to_ir(DType dtype) { return static_cast<ir::DType>(dtype); }
constexpr DType from_ir(ir::DType dtype) { return static_cast<DType>(dtype); }
constexpr bool is_float(DType dtype) { return ir::is_float(to_ir(dtype)); }
constexpr bool is_complex(DType dtype) { return ir::is_complex(to_ir(dtype)); }
constexpr bool is_inexact(DType dtype) { return ir::is_inexact(to_ir(dtype)); }
constexpr DType part_dtype(DType dtype) { return from_ir(ir::part_type(to_ir(dtype))); }
constexpr DType complex_dtype(DType dtype) { return from_ir(ir::complex_type(to_ir(dtype))); }
constexpr bool is_integer(DType dtype) { return ir::is_integer(to_ir(dtype)); }

// Records a primitive on its operands' device. The operands already have the types that ir/op.h
// asks for. Where an attribute is a slot, it holds the slot's value instead. Throws if the shape is
// past the limits, or the operands are empty or on different devices. A result with no elements
// is a constant, whatever the operation.
Tensor trace(ir::Op op, DType dtype, const Shape& shape, absl::Span<const Tensor> operands,
             Extents attributes = {});

// Sources. A user's number is a scalar, so that a new value plans nothing; a composite's own fixed
// number is a constant.
Tensor scalar(ir::Bits bits, DType dtype, const Shape& shape, Device device);
Tensor constant(double value, DType dtype, const Shape& shape, Device device);
Tensor constant_like(double value, const Tensor& like);
Tensor bits_like(ir::Bits bits, const Tensor& like);  // a constant too
Tensor iota(const Shape& shape, Device device);

// These return `x` itself when there is nothing to do.
Tensor cast(Tensor x, DType dtype);
Tensor broadcast(Tensor x, const Shape& shape);  // the shapes are known to be compatible
Tensor reshaped(Tensor x, const Shape& shape);   // the sizes are known to be equal
Tensor permuted(Tensor x, Extents axes);

// Each throws at the current call.
void check_dtype(DType dtype);
void check_same_device(const Tensor& a, const Tensor& b);

}  // namespace braze::frontend
