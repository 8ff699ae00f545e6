// The inline assembly that both routes to a GPU use.
#pragma once

#include <string>

#include "ir/kernel.h"

namespace braze::codegen {

// How a memory access travels: as `count` words, each of which holds one element or several.
struct Words {
  ir::DType dtype;  // never a half type
  int count;

  static Words of(const ir::Instruction& access);
};

std::string ptx_type(ir::DType dtype);        // "s32"
std::string ptx_constraint(ir::DType dtype);  // anything narrower travels in a 32-bit register

// `sigil` comes before an operand's number: '%' in CUDA, '$' in LLVM.

// Operands: the words, which start as zero, then the address and a 32-bit mask. As a branch, a
// masked load attracts its first use, and then waits for memory before the next load can start.
std::string ptx_masked_load(Words words, ir::Space space, char sigil);
// Operands: the words, then the address.
std::string ptx_coherent_store(Words words, char sigil);

}  // namespace braze::codegen
