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

// The softmax of such a call, in f32 or f64, and 0 for a hidden key. Where the call is fused, so
// are the products that read this.
Tensor attention_weights(const Tensors& arguments, bool is_causal);
// What the softmax takes, before any key is hidden.
Tensor attention_logits(const Tensors& arguments);
// Which keys each query sees, or null for all.
Tensor visible_keys(const Tensors& arguments, bool is_causal);

// With 0 for what is not finite.
Tensor finite_part(const Tensor& x);

// The same values as the call wherever they are finite, by steps whose derivatives are finite too:
// hidden keys and idle queries hold no NaN, and no row of the softmax is all hidden.
Tensor differentiable_attention(Tensors arguments, bool is_causal);

}  // namespace braze::frontend
