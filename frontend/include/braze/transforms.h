// Derivatives and batching. Each traces `f` once, at `x`, and gives ordinary lazy tensors. They
// nest in any order, with compile() and with the loops. What `f` captures is constant. Reading a
// value that depends on `x` throws at that line. braze.h does not include this header.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "braze/tensor.h"

namespace braze {

using TensorFunction = std::function<Tensors(const Tensors&)>;

struct Derived {
  Tensors values;       // f(x)
  Tensors derivatives;  // like x, or for jvp like the values
};

// `f` gives one real number.
[[nodiscard]] Tensors grad(const std::function<Tensor(const Tensors&)>& f, const Tensors& x,
                           Location location = Location::current());
// The first value is differentiated. The others, such as an accuracy, are passed through.
[[nodiscard]] Derived value_and_grad(const TensorFunction& f, const Tensors& x,
                                     Location location = Location::current());
[[nodiscard]] Derived value_and_grad(const std::function<Tensor(const Tensors&)>& f,
                                     const Tensors& x, Location location = Location::current());
// There is a cotangent like each value. One that is default-constructed stands for zeros.
[[nodiscard]] Derived vjp(const TensorFunction& f, const Tensors& x, const Tensors& cotangents,
                          Location location = Location::current());
// There is a tangent like each of `x`. One that is default-constructed stands for zeros.
[[nodiscard]] Derived jvp(const TensorFunction& f, const Tensors& x, const Tensors& tangents,
                          Location location = Location::current());
// The result's axes, then those of x.
[[nodiscard]] Tensor jacobian(const std::function<Tensor(const Tensor&)>& f, const Tensor& x,
                              Location location = Location::current());
[[nodiscard]] Tensor hessian(const std::function<Tensor(const Tensor&)>& f, const Tensor& x,
                             Location location = Location::current());

// Maps over one axis of each input, 0 by default; `none` shares an input. The results are stacked
// along axis 0. Draws give what a loop over that axis would.
[[nodiscard]] Tensors vmap(const TensorFunction& f, const Tensors& x,
                           const std::vector<std::optional<int>>& axes = {},
                           Location location = Location::current());

[[nodiscard]] Tensor stop_gradient(Input x);
// f(x), whose intermediates a backward pass computes again instead of keeping.
[[nodiscard]] Tensors checkpoint(const TensorFunction& f, const Tensors& x,
                                 Location location = Location::current());

// f(x), with the caller's own rule. This is also how a custom kernel gets a gradient. The rule
// gives a tensor like each of `x`, or a default-constructed one for zeros. It is traced before this
// function returns, so it may capture by reference.
using Backward =
    std::function<Tensors(const Tensors& x, const Tensors& values, const Tensors& cotangents)>;
[[nodiscard]] Tensors custom_vjp(const TensorFunction& f, const Backward& backward,
                                 const Tensors& x, Location location = Location::current());

}  // namespace braze
