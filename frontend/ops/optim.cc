#include "braze/optim.h"

#include <cmath>

#include "braze/braze.h"
#include "frontend/trace/operands.h"

namespace braze::optim {

using namespace frontend;

namespace {

Tensor wide(const Tensor& x) {
  if (!is_float(x.dtype())) fail("needs floats, not ", describe(x));
  return cast(x, arithmetic_dtype(x.dtype()));
}

// A number in the dtype that `like` is computed in.
Tensor number(const Operand& value, const char* what, const Tensor& like) {
  const DType dtype = arithmetic_dtype(like.dtype());
  if (is_scalar(value)) return full({}, value, dtype, like.device());
  const Tensor& given = Access::tensor(value);
  if (given.size() != 1) fail(what, " must be one number, not ", describe(given));
  return cast(reshaped(given, {}), dtype);
}

void check_fraction(double value, const char* what) {
  if (!(value >= 0 && value < 1)) fail(what, " must be from 0 up to 1, not ", value);
}

void check_shapes(const Tensors& given, const Tensors& expected, const char* what) {
  if (given.size() != expected.size())
    fail(what, " should be ", expected.size(), " tensors, not ", given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    check_same_device(expected[i], given[i]);
    if (given[i].shape() == expected[i].shape()) continue;
    fail("tensor ", i, " of ", what, " is ", describe(given[i]), ", but should have the shape ",
         describe(expected[i].shape()));
  }
}

}  // namespace

Tensors sgd_state(const Tensors& parameters, Location location) {
  const Call call("sgd_state", location);
  Tensors state;
  for (const Tensor& parameter : parameters) state.push_back(zeros_like(wide(parameter)));
  return state;
}

void sgd(Tensors& parameters, Tensors& state, const Tensors& gradients, Operand rate,
         const Sgd& options) {
  const Call call("sgd", Access::location(rate));
  check_fraction(options.momentum, "the momentum");
  check_shapes(gradients, parameters, "the gradients");
  check_shapes(state, parameters, "the state from sgd_state");
  Tensors next = parameters;
  Tensors velocities = state;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Tensor value = wide(parameters[i]);
    Tensor slope = cast(gradients[i], value.dtype());
    if (options.weight_decay != 0) slope += options.weight_decay * value;
    velocities[i] = options.momentum * cast(state[i], value.dtype()) + slope;
    const Tensor step = options.nesterov ? slope + options.momentum * velocities[i] : velocities[i];
    next[i] = cast(value - number(rate, "the rate", value) * step, parameters[i].dtype());
  }
  parameters = std::move(next);
  state = std::move(velocities);
}

Tensors adamw_state(const Tensors& parameters, Location location) {
  const Call call("adamw_state", location);
  if (parameters.empty()) fail("needs at least one parameter");
  Tensors state = sgd_state(parameters);
  for (Tensor& moment : sgd_state(parameters)) state.push_back(std::move(moment));
  state.push_back(zeros({}, DType::i64, parameters[0].device()));
  return state;
}

void adamw(Tensors& parameters, Tensors& state, const Tensors& gradients, Operand rate,
           const AdamW& options) {
  const Call call("adamw", Access::location(rate));
  check_fraction(options.beta1, "beta1");
  check_fraction(options.beta2, "beta2");
  check_shapes(gradients, parameters, "the gradients");
  check_shapes(state, adamw_state(parameters), "the state from adamw_state");
  const size_t count = parameters.size();
  Tensors next = parameters;
  Tensors moments = state;
  moments.back() += 1;
  const Tensor steps = cast(moments.back(), DType::f64);
  const Tensor first_scale = 1 / (1 - pow(options.beta1, steps));
  const Tensor second_scale = rsqrt(1 - pow(options.beta2, steps));
  for (size_t i = 0; i < count; ++i) {
    const Tensor value = wide(parameters[i]);
    const DType dtype = value.dtype();
    const Tensor slope = cast(gradients[i], dtype);
    Tensor& first = moments[i];
    Tensor& second = moments[count + i];
    first = options.beta1 * cast(first, dtype) + (1 - options.beta1) * slope;
    second = options.beta2 * cast(second, dtype) + (1 - options.beta2) * slope * slope;
    const Tensor step = first * cast(first_scale, dtype) /
                        (sqrt(second) * cast(second_scale, dtype) + options.epsilon);
    next[i] = cast(value - number(rate, "the rate", value) * (step + options.weight_decay * value),
                   parameters[i].dtype());
  }
  parameters = std::move(next);
  state = std::move(moments);
}

Tensor global_norm(const Tensors& tensors, Location location) {
  const Call call("global_norm", location);
  Tensors squares;
  for (const Tensor& tensor : tensors) squares.push_back(sum(square(wide(tensor))));
  return sqrt(sum(stack(squares)));
}

Tensors clip_by_global_norm(const Tensors& tensors, Operand limit) {
  const Call call("clip_by_global_norm", Access::location(limit));
  if (is_scalar(limit) && !(scalar_value(limit) >= 0))
    fail("the limit cannot be ", scalar_value(limit));
  if (tensors.empty()) return {};
  const Tensor norm = global_norm(tensors);
  const Tensor most = number(limit, "the limit", norm);
  const Tensor factor = where(norm <= most, 1, most / norm);
  Tensors clipped;
  for (const Tensor& tensor : tensors) {
    const Tensor value = wide(tensor);
    clipped.push_back(cast(value * cast(factor, value.dtype()), tensor.dtype()));
  }
  return clipped;
}

}  // namespace braze::optim
