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
