// The arithmetic of Fourier transforms, on values in registers.
#pragma once

#include <vector>

#include "codegen/lower/builder.h"

namespace braze::codegen {

struct Complex {
  Value real;
  Value imaginary;
};

Complex multiply(Builder& b, Complex x, Complex y);

// exp(2 pi i k / n), for floats that hold whole numbers with |k| <= n. The angle is reduced
// exactly, so each part is within about an ulp of 1, and every target gives the same bits.
Complex root_of_unity(Builder& b, Value k, Value n);

// The forward transform of a few values.
std::vector<Complex> butterfly(Builder& b, const std::vector<Complex>& x);

}  // namespace braze::codegen
