// Written with the public operations alone. Each is a composite: one node of the trace, by name.
#include "braze/nn.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "braze/braze.h"
#include "frontend/trace/composite.h"
#include "frontend/trace/operands.h"

namespace braze::nn {
namespace {

using frontend::Access;
using frontend::Call;
using frontend::composite;
using frontend::setting;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Applies `f` in f32 or f64, and rounds once.
template <class F>
Tensor in_wide_floats(const Tensor& x, F f) {
  const DType dtype = x.dtype();
  const Tensor result = f(x.astype(dtype == DType::f64 ? dtype : DType::f32));
  return frontend::is_float(dtype) ? result.astype(dtype) : result;
}

template <class F>
Tensor widened(const char* name, const Input& x, absl::Span<const int64_t> settings, F f) {
  const Call call(name, x.location());
  return composite(name, {&x.tensor(), 1}, settings,
                   [&](const Tensors& in) { return in_wide_floats(in[0], f); });
}

ir::Dims axes_settings(const Axes& axes, bool keeps_axes = false) {
  const Shape* listed = Access::listed(axes);
  ir::Dims settings = {keeps_axes ? 1 : 0, listed == nullptr ? 1 : 0};
  if (listed != nullptr) settings.insert(settings.end(), listed->begin(), listed->end());
  return settings;
}

// A norm's gain and bias are arguments if they are tensors, and settings if they are numbers.
template <class F>
Tensor norm(const char* name, const Input& x, std::initializer_list<const Operand*> weights,
            double epsilon, F f) {
  const Call call(name, x.location());
  absl::InlinedVector<Tensor, 3> arguments = {x.tensor()};
  ir::Dims settings = {setting(epsilon)};
  for (const Operand* weight : weights) {
    const std::optional<DType> number = Access::scalar_dtype(*weight);
    settings.insert(settings.end(), {number ? static_cast<int64_t>(*number) : -1,
                                     static_cast<int64_t>(Access::bits(*weight))});
    if (!number) arguments.push_back(Access::tensor(*weight));
  }
  return composite(name, arguments, settings, [&](const Tensors& in) {
    std::vector<Operand> traced;
    auto next = in.begin() + 1;
    for (const Operand* weight : weights)
      traced.push_back(frontend::is_scalar(*weight) ? *weight : Operand(*next++));
    return in_wide_floats(in[0], [&](const Tensor& wide) { return f(wide, traced); });
  });
}

Tensor centred_on_maximum(const Tensor& x, const Axes& axes) { return x - max(x, axes, keepdims); }

Tensor scores(const Tensor& q, const Tensor& k, std::optional<double> scale) {
  const Tensor products = matmul(q, k.T());
  return products * scale.value_or(1 / std::sqrt(static_cast<double>(q.shape()[-1])));
}

ir::Dims attention_settings(Causal causal, std::optional<double> scale) {
  return {causal == Causal::yes ? 1 : 0, scale ? 1 : 0, setting(scale.value_or(0))};
}

}  // namespace

Tensor relu(Input x) {
  const Call call("relu", x.location());
  return composite("relu", {&x.tensor(), 1}, {},
                   [](const Tensors& in) { return maximum(in[0], 0); });
}

Tensor sigmoid(Input x) {
  return widened("sigmoid", x, {}, [](const Tensor& wide) { return 1 / (1 + exp(-wide)); });
}

Tensor silu(Input x) {
  return widened("silu", x, {}, [](const Tensor& wide) { return wide / (1 + exp(-wide)); });
}

Tensor gelu(Input x) {
  return widened("gelu", x, {}, [](const Tensor& wide) {
    return 0.5 * wide * (1 + erf(wide * (1 / std::numbers::sqrt2)));
  });
}

Tensor gelu_tanh(Input x) {
  return widened("gelu_tanh", x, {}, [](const Tensor& wide) {
    const double scale = std::sqrt(2 / std::numbers::pi);
    return 0.5 * wide * (1 + tanh(scale * (wide + 0.044715 * wide * wide * wide)));
  });
}

Tensor softmax(Input x, const Axes& axes) {
  return widened("softmax", x, axes_settings(axes), [&](const Tensor& wide) {
    if (wide.size() == 0) return wide + sum(wide, axes, keepdims);
    const Tensor e = exp(centred_on_maximum(wide, axes));
    return e / sum(e, axes, keepdims);
  });
}

Tensor log_softmax(Input x, const Axes& axes) {
  return widened("log_softmax", x, axes_settings(axes), [&](const Tensor& wide) {
    if (wide.size() == 0) return wide + sum(wide, axes, keepdims);
    const Tensor centred = centred_on_maximum(wide, axes);
    return centred - log(sum(exp(centred), axes, keepdims));
  });
}

Tensor logsumexp(Input x, const Axes& axes, KeepDims keep) {
  return widened("logsumexp", x, axes_settings(axes, keep == keepdims), [&](const Tensor& wide) {
    if (wide.size() == 0) return log(sum(wide, axes, keep));
    const Tensor top = max(wide, axes, keep);
    // An infinite maximum is the answer, where subtracting it would give NaN.
    return where(isinf(top), top, log(sum(exp(centred_on_maximum(wide, axes)), axes, keep)) + top);
  });
}

Tensor layer_norm(Input x, Operand gain, Operand bias, double epsilon) {
  return norm("layer_norm", x, {&gain, &bias}, epsilon,
              [&](const Tensor& wide, const std::vector<Operand>& weights) {
                const Tensor centred = wide - mean(wide, -1, keepdims);
                return centred * rsqrt(mean(centred * centred, -1, keepdims) + epsilon) *
                           weights[0] +
                       weights[1];
              });
}

Tensor rms_norm(Input x, Operand gain, double epsilon) {
  return norm("rms_norm", x, {&gain}, epsilon,
              [&](const Tensor& wide, const std::vector<Operand>& weights) {
                return wide * rsqrt(mean(wide * wide, -1, keepdims) + epsilon) * weights[0];
              });
}

Tensor attention(Input q, Input k, Input v, Causal causal, std::optional<double> scale) {
  const Call call("attention", q.location());
  return composite(
      "attention", {q.tensor(), k.tensor(), v.tensor()}, attention_settings(causal, scale),
      [&](const Tensors& in) {
        Tensor weights = scores(in[0], in[1], scale);
        if (causal == Causal::yes) {
          if (weights.ndim() < 2) frontend::fail("a causal mask needs a matrix of queries");
          const Tensor queries = arange(weights.shape()[-2], DType::i64, weights.device());
          const Tensor keys = arange(weights.shape()[-1], DType::i64, weights.device());
          weights = where(keys <= queries[{slice(), newaxis}], weights, -kInfinity);
        }
        return matmul(softmax(weights), in[2]);
      });
}

Tensor attention(Input q, Input k, Input v, Input mask, std::optional<double> scale) {
  const Call call("attention", q.location());
  const DType kind = mask.tensor().dtype();
  if (kind != DType::boolean && !frontend::is_float(kind)) {
    frontend::fail("the mask is bool, or a float that is added, but not ",
                   frontend::describe(mask.tensor()), "; for ones and zeros, pass mask != 0");
  }
  return composite("attention", {q.tensor(), k.tensor(), v.tensor(), mask.tensor()},
                   attention_settings(Causal::no, scale), [&](const Tensors& in) {
                     const Tensor weights = scores(in[0], in[1], scale);
                     const Tensor masked = kind == DType::boolean
                                               ? where(in[3], weights, -kInfinity)
                                               : weights + in[3];
                     return matmul(softmax(masked).astype(weights.dtype()), in[2]);
                   });
}

}  // namespace braze::nn
