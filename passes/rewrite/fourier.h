// Writes a Fourier transform of any length with those that a block can compute.
#pragma once

#include "ir/target.h"
#include "passes/rewrite/formula.h"

namespace braze::passes {

// What `fft`, a kFft, gives for the operand `x`. A real operand or result is the real part alone.
ComplexFormula expand_fft(const ComplexFormula& x, const ir::Node& fft, const ir::Target& target);

}  // namespace braze::passes
