// nn::attention, for the transforms. The arguments are those of its call: q, k, v, the scale, and
// any mask.
#pragma once

#include <string_view>

#include "braze/tensor.h"
#include "ir/contraction.h"

namespace braze::frontend {

inline constexpr std::string_view kAttention = ir::kAttentionCall;
inline constexpr std::string_view kCausalAttention = ir::kCausalAttentionCall;

Tensor attention_call(const Tensors& arguments, bool is_causal);

// The same values wherever they are finite, by steps whose derivatives are finite too: hidden keys
// and idle queries hold no NaN, and no row of the softmax is all hidden.
Tensor differentiable_attention(Tensors arguments, bool is_causal);

}  // namespace braze::frontend
