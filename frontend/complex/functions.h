// The complex maths functions, with the branch cuts and the special values of C's annex G.
#pragma once

#include "frontend/complex/arithmetic.h"

namespace braze::frontend {

// A function of one argument is given it twice.
using ComplexFunction = Parts (*)(const Parts& z, const Parts& w);

// Null if the operation has none.
ComplexFunction find_complex_function(ir::Op op);

}  // namespace braze::frontend
