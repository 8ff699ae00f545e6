// Written with the public operations alone. A Call only gives errors and reports the user's line.
#include "braze/nn.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "braze/braze.h"
#include "frontend/trace/call.h"

namespace braze::nn {
namespace {

using frontend::Call;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool is_float(DType dtype) { return isdtype(dtype, "real floating"); }

// Applies `f` in f32 or f64, and rounds once.
template <class F>
Tensor widened(const char* name, const Input& input, F f) {
  const Call call(name, input.location());
  const DType dtype = input.tensor().dtype();
  const Tensor result = f(input.tensor().astype(dtype == DType::f64 ? dtype : DType::f32));
  return is_float(dtype) ? result.astype(dtype) : result;
}

Tensor centred_on_maximum(const Tensor& x, const Axes& axes) { return x - max(x, axes, keepdims); }

Tensor scores(const Tensor& q, const Tensor& k, std::optional<double> scale) {
  const Tensor products = matmul(q, k.T());
  return products * scale.value_or(1 / std::sqrt(static_cast<double>(q.shape()[-1])));
}

}  // namespace

Tensor relu(Input x) {
  const Call call("relu", x.location());
  return maximum(x, 0);
}

Tensor sigmoid(Input x) {
  return widened("sigmoid", x, [](const Tensor& wide) { return 1 / (1 + exp(-wide)); });
}

Tensor silu(Input x) {
  return widened("silu", x, [](const Tensor& wide) { return wide / (1 + exp(-wide)); });
}

Tensor gelu(Input x) {
  return widened("gelu", x, [](const Tensor& wide) {
    return 0.5 * wide * (1 + erf(wide * (1 / std::numbers::sqrt2)));
  });
}

Tensor gelu_tanh(Input x) {
  return widened("gelu_tanh", x, [](const Tensor& wide) {
    const double scale = std::sqrt(2 / std::numbers::pi);
    return 0.5 * wide * (1 + tanh(scale * (wide + 0.044715 * wide * wide * wide)));
  });
}

Tensor softmax(Input x, const Axes& axes) {
  return widened("softmax", x, [&](const Tensor& wide) {
    if (wide.size() == 0) return wide + sum(wide, axes, keepdims);
    const Tensor e = exp(centred_on_maximum(wide, axes));
    return e / sum(e, axes, keepdims);
  });
}

Tensor log_softmax(Input x, const Axes& axes) {
  return widened("log_softmax", x, [&](const Tensor& wide) {
    if (wide.size() == 0) return wide + sum(wide, axes, keepdims);
    const Tensor centred = centred_on_maximum(wide, axes);
    return centred - log(sum(exp(centred), axes, keepdims));
  });
}

Tensor logsumexp(Input x, const Axes& axes, KeepDims keep) {
  return widened("logsumexp", x, [&](const Tensor& wide) {
    if (wide.size() == 0) return log(sum(wide, axes, keep));
    const Tensor top = max(wide, axes, keep);
    // An infinite maximum is the answer, where subtracting it would give NaN.
    return where(isinf(top), top, log(sum(exp(centred_on_maximum(wide, axes)), axes, keep)) + top);
  });
}

Tensor layer_norm(Input x, Operand gain, Operand bias, double epsilon) {
  return widened("layer_norm", x, [&](const Tensor& wide) {
    const Tensor centred = wide - mean(wide, -1, keepdims);
    return centred * rsqrt(mean(centred * centred, -1, keepdims) + epsilon) * gain + bias;
  });
}

Tensor rms_norm(Input x, Operand gain, double epsilon) {
  return widened("rms_norm", x, [&](const Tensor& wide) {
    return wide * rsqrt(mean(wide * wide, -1, keepdims) + epsilon) * gain;
  });
}

Tensor attention(Input q, Input k, Input v, Causal causal, std::optional<double> scale) {
  const Call call("attention", q.location());
  Tensor weights = scores(q.tensor(), k.tensor(), scale);
  if (causal == Causal::yes) {
    if (weights.ndim() < 2) frontend::fail("a causal mask needs a matrix of queries");
    const Tensor queries = arange(weights.shape()[-2], DType::i64, weights.device());
    const Tensor keys = arange(weights.shape()[-1], DType::i64, weights.device());
    weights = where(keys <= queries[{slice(), newaxis}], weights, -kInfinity);
  }
  return matmul(softmax(weights), v);
}

Tensor attention(Input q, Input k, Input v, Input mask, std::optional<double> scale) {
  const Call call("attention", q.location());
  if (const DType kind = mask.tensor().dtype(); kind != DType::boolean && !is_float(kind)) {
    frontend::fail("the mask is bool, or a float that is added, but not ",
                   frontend::describe(mask.tensor()), "; for ones and zeros, pass mask != 0");
  }
  const Tensor weights = scores(q.tensor(), k.tensor(), scale);
  const Tensor masked =
      mask.tensor().dtype() == DType::boolean ? where(mask, weights, -kInfinity) : weights + mask;
  return matmul(softmax(masked).astype(weights.dtype()), v);
}

}  // namespace braze::nn
