// Written with the public operations alone. Most are composites: one node of the trace, by name.
#include "braze/nn.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "braze/braze.h"
#include "frontend/ops/selection.h"
#include "frontend/trace/composite.h"
#include "frontend/trace/operands.h"

namespace braze::nn {
namespace {

using frontend::Access;
using frontend::Call;
using frontend::composite;
using frontend::Selector;
using frontend::unselect;

// Applies `f` in f32 or f64, and rounds once.
template <class F>
Tensor in_wide_floats(const Tensor& x, F f) {
  const DType dtype = x.dtype();
  return f(x.astype(frontend::working_float(dtype))).astype(frontend::as_float(dtype));
}

// An activation multiplies x by a factor that vanishes, which for minus infinity would give NaN.
Tensor finite_below(const Tensor& x) {
  const double lowest = x.dtype() == DType::f64 ? std::numeric_limits<double>::lowest()
                                                : std::numeric_limits<float>::lowest();
  return maximum(x, frontend::constant_like(lowest, x));
}

template <class F>
Tensor widened(const char* name, const Input& x, absl::Span<const int64_t> settings, F f) {
  const Call call(name, x.location());
  return composite(name, {&x.tensor(), 1}, settings,
                   [&](const Tensors& in) { return in_wide_floats(in[0], f); });
}

template <class F>
Tensor activation(const char* name, Input& x, F f) {
  const Call call(name, x.location());
  if (const Selector select = unselect(x)) return select(activation(name, x, f));
  return widened(name, x, {}, f);
}

ir::Dims axes_settings(const Axes& axes, bool keeps_axes = false) {
  const Shape* listed = Access::listed(axes);
  ir::Dims settings = {keeps_axes ? 1 : 0, listed == nullptr ? 1 : 0};
  if (listed != nullptr) settings.insert(settings.end(), listed->begin(), listed->end());
  return settings;
}

// The arguments of a norm are x, its weights and epsilon. Numbers are arguments too, so that a new
// one traces nothing.
template <class F>
Tensor norm(const char* name, const Input& x, std::initializer_list<Operand> others, F f) {
  const Call call(name, x.location());
  const DType wide = frontend::working_float(x.tensor().dtype());
  absl::InlinedVector<Tensor, 4> arguments = {x.tensor()};
  for (const Operand& other : others) {
    arguments.push_back(frontend::is_scalar(other)
                            ? frontend::conform(Operand(other), wide, {{}, x.tensor().device()})
                            : Access::tensor(other));
  }
  return composite(name, arguments, {}, [&](const Tensors& in) {
    return in_wide_floats(in[0], [&](const Tensor& values) { return f(values, in); });
  });
}

// One number, or one for each channel, to broadcast with x [batch, channels, ...].
Operand for_channels(const char* what, const Operand& given, const Tensor& x) {
  if (x.ndim() < 2) frontend::fail("needs [batch, channels, ...], not ", frontend::describe(x));
  if (frontend::is_scalar(given)) return given;
  const Tensor& values = Access::tensor(given);
  if (values.ndim() > 0 && values.shape() != Shape{x.shape()[1]}) {
    frontend::fail("the ", what, " ", frontend::describe(values),
                   " needs an element for each channel of ", frontend::describe(x));
  }
  ir::Dims shape(x.ndim() - 1, 1);
  shape[0] = values.size();
  return reshape(values, frontend::make_shape(shape));
}

Tensor mean_square(const Tensor& x) {
  const bool is_complex = ir::is_complex(frontend::to_ir(x.dtype()));
  return mean(is_complex ? square(real(x)) + square(imag(x)) : x * x, -1, keepdims);
}

Tensor centred_on_maximum(const Tensor& x, const Axes& axes) { return x - max(x, axes, keepdims); }

}  // namespace

Tensor relu(Input x) {
  const Call call("relu", x.location());
  if (const Selector select = unselect(x)) return select(relu(x));
  return composite("relu", {&x.tensor(), 1}, {},
                   [](const Tensors& in) { return maximum(in[0], 0); });
}

Tensor sigmoid(Input x) {
  return activation("sigmoid", x, [](const Tensor& wide) { return 1 / (1 + exp(-wide)); });
}

Tensor silu(Input x) {
  return activation("silu", x, [](const Tensor& wide) {
    const Tensor z = finite_below(wide);
    return z / (1 + exp(-z));
  });
}

Tensor gelu(Input x) {
  return activation("gelu", x, [](const Tensor& wide) {
    const Tensor z = finite_below(wide);
    return 0.5 * z * (1 + erf(z * (1 / std::numbers::sqrt2)));
  });
}

Tensor gelu_tanh(Input x) {
  return activation("gelu_tanh", x, [](const Tensor& wide) {
    const double scale = std::sqrt(2 / std::numbers::pi);
    const Tensor z = finite_below(wide);
    return 0.5 * z * (1 + tanh(scale * (z + 0.044715 * z * z * z)));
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
  return norm("layer_norm", x, {gain, bias, epsilon}, [](const Tensor& wide, const Tensors& in) {
    const Tensor centred = wide - mean(wide, -1, keepdims);
    return centred * rsqrt(mean_square(centred) + in[3]) * in[1] + in[2];
  });
}

Tensor rms_norm(Input x, Operand gain, double epsilon) {
  return norm("rms_norm", x, {gain, epsilon}, [](const Tensor& wide, const Tensors& in) {
    return wide * rsqrt(mean_square(wide) + in[2]) * in[1];
  });
}

Tensor group_norm(Input x, Int groups, Operand gain, Operand bias, double epsilon) {
  const Call call("group_norm", x.location());
  const Tensor& given = x.tensor();
  const Operand gains = for_channels("gain", gain, given);
  const Operand biases = for_channels("bias", bias, given);
  if (groups.value < 1 || given.shape()[1] % groups.value != 0)
    frontend::fail(groups.value, " groups do not divide the channels of ",
                   frontend::describe(given));
  return in_wide_floats(given, [&](const Tensor& wide) {
    if (wide.size() == 0) return wide;
    const Tensor rows = reshape(wide, {wide.shape()[0], groups, -1});
    return reshape(layer_norm(rows, 1, 0, epsilon), wide.shape()) * gains + biases;
  });
}

Tensor batch_norm(Input x, Input mean, Input variance, Operand gain, Operand bias, double epsilon) {
  const Call call("batch_norm", x.location());
  return in_wide_floats(x.tensor(), [&](const Tensor& wide) {
    const Tensor spread = variance.tensor().astype(wide.dtype());
    const Operand scale = for_channels("variance", rsqrt(spread + epsilon), x.tensor());
    return (wide - for_channels("mean", mean, x.tensor())) *
               (scale * for_channels("gain", gain, x.tensor())) +
           for_channels("bias", bias, x.tensor());
  });
}

Tensor rope(Input x, Input positions, double base, RopePairs pairs) {
  const Call call("rope", x.location());
  const Tensor& given = x.tensor();
  const Tensor places = expand_dims(positions, -1);
  if (given.ndim() == 0 || given.shape()[-1] % 2 != 0)
    frontend::fail("the last axis needs an even extent, unlike that of ",
                   frontend::describe(given));
  if (frontend::broadcast_shapes(given.shape(), places.shape()) != given.shape()) {
    frontend::fail("the positions ", frontend::describe(positions.tensor()),
                   " do not broadcast to all but the last axis of ", frontend::describe(given));
  }
  const int64_t half = given.shape()[-1] / 2;
  const bool by_halves = pairs == RopePairs::halves;
  return in_wide_floats(given, [&](const Tensor& wide) {
    const Tensor rates = pow(base, -arange(half, wide.dtype(), wide.device()) / half);
    const Tensor angles = places.astype(wide.dtype()) * rates;
    const Tensor a = wide[{ellipsis, by_halves ? slice(none, half) : slice(0, none, 2)}];
    const Tensor b = wide[{ellipsis, by_halves ? slice(half, none) : slice(1, none, 2)}];
    const Tensor c = cos(angles);
    const Tensor s = sin(angles);
    return reshape(stack({a * c - b * s, b * c + a * s}, by_halves ? -2 : -1), wide.shape());
  });
}

}  // namespace braze::nn
