// Comparisons that no conversion decides. They throw at the current call.
#pragma once

#include "frontend/trace/operands.h"

namespace braze::frontend {

// `op` is a comparison. An integer tensor is compared with a scalar exactly, and with a float
// tensor in a float that holds both.
Tensor compare(ir::Op op, Operand a, Operand b);

// The dtype in which a float tensor meets a scalar: its own, unless that would round an integer, or
// turn the scalar into zero or infinity. So x == 0.1 finds the f32 nearest to 0.1.
DType compared_dtype(DType floats, const Operand& scalar);

}  // namespace braze::frontend
