// The inline assembly that both routes to a GPU use.
#pragma once

#include <string>

#include "codegen/c/expression.h"

namespace braze::codegen {

std::string ptx_type(ir::DType dtype);        // "s32"
std::string ptx_constraint(ir::DType dtype);  // anything narrower travels in a 32-bit register

// Whether a load or store needs none of the assembly below.
bool is_plain_access(const ir::Instruction& access);

// `sigil` comes before an operand's number: '%' in CUDA, '$' in LLVM.

// Operands: the words, which start as zero, then the address and a 32-bit mask. As a branch, a
// masked load attracts its first use, and then waits for memory before the next load can start.
std::string ptx_masked_load(Words words, ir::Space space, char sigil);
// The same operands. As a branch, a masked store attracts the arithmetic that feeds it, whose
// operands then all hold registers at once.
std::string ptx_masked_store(Words words, ir::Space space, char sigil);

// The instruction of a kMatchBit, whose operands are the result and the value.
std::string ptx_match_bit(int bit, char sigil);

// The instruction of a kPackHalves (result, high, low), or of a maximum or a minimum of floats
// (result, a, b). These put -0 below +0, which LLVM's own maxnum does not promise.
std::string ptx_binary(const ir::Instruction& instruction, char sigil);

// Whether a maths function is so long that a call costs little, and a copy for each element would
// be slow to compile.
bool stays_out_of_line(ir::Op op);

}  // namespace braze::codegen
