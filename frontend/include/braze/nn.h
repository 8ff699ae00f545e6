// Neural-network layers, composed of the public operations, so they fuse as those do. Half types
// are computed in f32 and rounded once. Integers give the default float, except in relu.
#pragma once

#include <optional>

#include "braze/random.h"
#include "braze/reductions.h"
#include "braze/tensor.h"

namespace braze::nn {

[[nodiscard]] Tensor relu(Input x);
[[nodiscard]] Tensor sigmoid(Input x);
[[nodiscard]] Tensor silu(Input x);
[[nodiscard]] Tensor gelu(Input x);       // the exact form, with erf
[[nodiscard]] Tensor gelu_tanh(Input x);  // the approximation, which a product can absorb

[[nodiscard]] Tensor softmax(Input x, const Axes& axes = -1);
[[nodiscard]] Tensor log_softmax(Input x, const Axes& axes = -1);
[[nodiscard]] Tensor logsumexp(Input x, const Axes& axes = {}, KeepDims keep = {});

// Along the last axis. The result has the dtype of `x`.
[[nodiscard]] Tensor layer_norm(Input x, Operand gain = 1, Operand bias = 0, double epsilon = 1e-5);
[[nodiscard]] Tensor rms_norm(Input x, Operand gain = 1, double epsilon = 1e-6);

// Of x [batch, channels, ...]. The other tensors have one element for each channel.
[[nodiscard]] Tensor group_norm(Input x, Int groups, Operand gain = 1, Operand bias = 0,
                                double epsilon = 1e-5);
// To train, give it the batch's own statistics, such as mean(x, {0, 2, 3}) and var(x, {0, 2, 3}).
[[nodiscard]] Tensor batch_norm(Input x, Input mean, Input variance, Operand gain = 1,
                                Operand bias = 0, double epsilon = 1e-5);

// Rotates pair i of the last axis by position * base^(-2i / size). The positions broadcast with the
// other axes. A pair is i and i + size / 2, as in Llama's Hugging Face weights, or 2i and 2i + 1.
enum class RopePairs { halves, neighbours };
[[nodiscard]] Tensor rope(Input x, Input positions, double base = 10000,
                          RopePairs pairs = RopePairs::halves);

// Each shape has an entry for each spatial axis, or one for all, or none for the default.
struct Window {
  Shape stride = {}, padding = {}, dilation = {};
  int64_t groups = 1;
};
// On one to three spatial axes, in PyTorch's order: x is [batch, channels, ...], and may lack the
// batch, and w is [out, channels / groups, ...].
[[nodiscard]] Tensor conv(Input x, Input w, const Window& window = {});
// Its transpose. Here w is [channels, out / groups, ...], and `output_padding` lengthens the
// result.
[[nodiscard]] Tensor conv_transpose(Input x, Input w, const Window& window = {},
                                    const Shape& output_padding = {});
// Over the last axes, one for each entry of `size`; one entry serves all the axes after the second.
// The stride defaults to the size. A mean counts the padding as zeros.
[[nodiscard]] Tensor max_pool(Input x, const Shape& size, const Window& window = {});
[[nodiscard]] Tensor avg_pool(Input x, const Shape& size, const Window& window = {});

// matmul(softmax(matmul(q, k.T()) * scale), v). The scale defaults to 1 / sqrt(head size). With
// Causal::yes, query i sees the keys up to i. The scores are in f32 or f64. A key that a causal or
// a bool mask hides has no effect, whatever it and its value hold, and a query that sees no key
// gives zeros.
enum class Causal { no, yes };
[[nodiscard]] Tensor attention(Input q, Input k, Input v, Causal causal = Causal::no,
                               std::optional<double> scale = {});
// A bool mask keeps the scores where it is true, and a float one is added to them.
[[nodiscard]] Tensor attention(Input q, Input k, Input v, Input mask,
                               std::optional<double> scale = {});

// The mean loss over the labels that are not `ignore`. As in PyTorch, the logits are [classes],
// [rows, classes] or [rows, classes, ...], and the labels have their other axes.
[[nodiscard]] Tensor cross_entropy(Input logits, Input labels, int64_t ignore = -100);
// Sets each element to 0 with the probability `rate`, and divides the others by 1 - rate.
[[nodiscard]] Tensor dropout(Input x, double rate, Generator& random);

}  // namespace braze::nn
