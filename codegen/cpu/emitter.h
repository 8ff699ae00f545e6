// Turns a CPU kernel into LLVM IR. What is the same in every lane stays a scalar.
#pragma once

#include "codegen/cpu/compile.h"

namespace llvm {
class Module;
}  // namespace llvm

namespace braze::codegen {

// Adds the function kCpuEntryName. The kernel is verified, and keeps to what a CPU kernel may use.
void emit_for_cpu(const ir::Kernel& kernel, CpuLevel level, llvm::Module& module);

}  // namespace braze::codegen
