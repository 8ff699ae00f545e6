// Rewrites a GPU kernel into what single instructions of its target can do, so that the printers
// and the NVPTX emitter each only spell what they are given:
//
// - A batch starts by finding its part by bisection, if the target can index its arguments.
// - Without shuffles, threads exchange values through shared memory.
// - A wide access of narrow elements moves words, which shifts take apart and put together.
// - Rounding to bf16 packs a pair of halves, or is integer arithmetic.
// - A maximum or a minimum that has to keep NaN tests for it.
// - Atomics that the target lacks, or gets wrong for subnormals, are compare-and-swap loops.
#pragma once

#include "ir/kernel.h"
#include "ir/target.h"

namespace braze::codegen {

ir::Kernel legalize(const ir::Kernel& kernel, const ir::Target& target);

}  // namespace braze::codegen
