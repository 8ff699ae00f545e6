// C++ operators on tensors. All are elementwise, and broadcast as NumPy does.
#pragma once

#include "braze/tensor.h"

namespace braze {

// `/` of integers gives f32. `%` has the divisor's sign.
[[nodiscard]] Tensor operator+(Operand a, Operand b);
[[nodiscard]] Tensor operator-(Operand a, Operand b);
[[nodiscard]] Tensor operator*(Operand a, Operand b);
[[nodiscard]] Tensor operator/(Operand a, Operand b);
[[nodiscard]] Tensor operator%(Operand a, Operand b);
[[nodiscard]] Tensor operator-(Operand x);
[[nodiscard]] Tensor operator+(Operand x);

[[nodiscard]] Tensor operator<(Operand a, Operand b);
[[nodiscard]] Tensor operator<=(Operand a, Operand b);
[[nodiscard]] Tensor operator>(Operand a, Operand b);
[[nodiscard]] Tensor operator>=(Operand a, Operand b);
[[nodiscard]] Tensor operator==(Operand a, Operand b);
[[nodiscard]] Tensor operator!=(Operand a, Operand b);

// Anything but zero is true. Both sides are always computed.
[[nodiscard]] Tensor operator&&(Operand a, Operand b);
[[nodiscard]] Tensor operator||(Operand a, Operand b);
[[nodiscard]] Tensor operator!(Operand x);

// Bitwise, on integers and bools. A shift count that is negative or too large shifts everything
// out.
[[nodiscard]] Tensor operator&(Operand a, Operand b);
[[nodiscard]] Tensor operator|(Operand a, Operand b);
[[nodiscard]] Tensor operator^(Operand a, Operand b);
[[nodiscard]] Tensor operator<<(Operand a, Operand b);
[[nodiscard]] Tensor operator>>(Operand a, Operand b);
[[nodiscard]] Tensor operator~(Operand x);

// These rebind `x` to a value of the same shape and dtype. Copies of `x` keep the old value.
Tensor& operator+=(Tensor& x, Operand y);
Tensor& operator-=(Tensor& x, Operand y);
Tensor& operator*=(Tensor& x, Operand y);
Tensor& operator/=(Tensor& x, Operand y);
Tensor& operator%=(Tensor& x, Operand y);
Tensor& operator&=(Tensor& x, Operand y);
Tensor& operator|=(Tensor& x, Operand y);
Tensor& operator^=(Tensor& x, Operand y);
Tensor& operator<<=(Tensor& x, Operand y);
Tensor& operator>>=(Tensor& x, Operand y);

}  // namespace braze
