#pragma once

#include <llvm/IR/Module.h>

#include "ir/kernel.h"

namespace braze::codegen {

// Adds the kernel to `module`, with the entry name and parameters that print_cuda gives it. Its
// maths functions are left as declarations of libdevice's.
void emit_for_nvptx(const ir::Kernel& kernel, llvm::Module& module);

}  // namespace braze::codegen
