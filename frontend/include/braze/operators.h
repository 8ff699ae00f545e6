// C++ operators on tensors. All are elementwise, and broadcast as NumPy does.
#pragma once

#include "braze/tensor.h"

namespace braze {

// `/` of integers gives the default float. `%` has the divisor's sign.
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

// The operators, under their Array API names.
[[nodiscard]] Tensor add(Operand a, Operand b);
[[nodiscard]] Tensor subtract(Operand a, Operand b);
[[nodiscard]] Tensor multiply(Operand a, Operand b);
[[nodiscard]] Tensor divide(Operand a, Operand b);
[[nodiscard]] Tensor equal(Operand a, Operand b);
[[nodiscard]] Tensor not_equal(Operand a, Operand b);
[[nodiscard]] Tensor less(Operand a, Operand b);
[[nodiscard]] Tensor less_equal(Operand a, Operand b);
[[nodiscard]] Tensor greater(Operand a, Operand b);
[[nodiscard]] Tensor greater_equal(Operand a, Operand b);
[[nodiscard]] Tensor logical_and(Operand a, Operand b);
[[nodiscard]] Tensor logical_or(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_and(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_or(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_xor(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_left_shift(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_right_shift(Operand a, Operand b);
[[nodiscard]] Tensor logical_xor(Operand a, Operand b);
[[nodiscard]] Tensor negative(Input x);
[[nodiscard]] Tensor positive(Input x);
[[nodiscard]] Tensor logical_not(Input x);
[[nodiscard]] Tensor bitwise_invert(Input x);

}  // namespace braze
