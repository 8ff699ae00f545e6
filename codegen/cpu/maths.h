// The CPU's maths functions. Each has one implementation, on vectors, in which a lane's result
// depends on that lane alone. The commonest f32 functions are inlined polynomials, since a call
// spills every vector register. The rest are SLEEF's.
#pragma once

#include "codegen/cpu/compile.h"
#include "codegen/llvm/emitter.h"

namespace braze::codegen {

// Takes scalars, or vectors of at least one register.
llvm::Value* cpu_maths(IrBuilder& builder, CpuLevel level, ir::Op op, Operands operands);

llvm::Value* cpu_extreme(IrBuilder& builder, ir::Op op, llvm::Value* a, llvm::Value* b);

// For a processor without these conversions.
llvm::Value* software_f16_to_float(IrBuilder& builder, llvm::Value* bits);
llvm::Value* software_float_to_f16(IrBuilder& builder, llvm::Value* value);

}  // namespace braze::codegen
