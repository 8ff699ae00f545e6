// stop_gradient, checkpoint and custom_vjp are calls, which the transforms know by name. So they
// last through compile(), loops and saved programs, and the first pass inlines them.
#pragma once

#include <string_view>

#include "braze/tensor.h"

namespace braze::frontend {

inline constexpr std::string_view kStopGradient = "stop_gradient";
inline constexpr std::string_view kStopUnless = "stop_gradient_unless";
inline constexpr std::string_view kCheckpoint = "checkpoint";

// The name ends in n, the number of inputs. The function takes (n inputs, a cotangent for each
// value, captures) and gives (the values, n gradients). In a forward pass the cotangents are zeros,
// and nothing reads the gradients.
inline constexpr std::string_view kCustomVjpPrefix = "custom_vjp_";
// A custom_vjp whose rule was not traced, because rules nest too deeply.
inline constexpr std::string_view kUntracedVjp = "custom_vjp";
inline constexpr int kMaxCustomVjpOrder = 3;

// `x`, with the derivative 0 where `counts` is false. It goes before work whose results there are
// discarded, since a zero cotangent times an infinite slope is NaN. It adds nothing to a kernel. If
// `x` may be differentiated, it is broadcast with `counts`.
Tensor stop_gradient_unless(const Tensor& x, const Tensor& counts);

}  // namespace braze::frontend
