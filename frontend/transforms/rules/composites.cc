// The composites whose own steps would give NaN, or the wrong side of a kink. The others, such as
// the norms, are differentiated as they are written.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "braze/transforms.h"
#include "frontend/transforms/rules/families.h"
#include "ir/function.h"

namespace braze::frontend {
namespace {

using ir::Op;

// Beyond the limit an activation's slope is 0 or 1 even in f64, and x times 0 must not be NaN.
Tensor clipped(const Tensor& x, double limit) {
  return minimum(maximum(x, constant_like(-limit, x)), constant_like(limit, x));
}

Tensor relu_partial(const Step& s, int /*i*/, const Tensor& t) {
  return where(s.y[0] <= constant_like(0, t), constant_like(0, t), t);
}

// 1 - y would lose the whole result where y rounds to 1.
Tensor sigmoid_partial(const Step& s, int /*i*/, const Tensor& t) {
  return s.y[0] * nn::sigmoid(-s.x[0]) * t;
}

Tensor silu_partial(const Step& s, int /*i*/, const Tensor& t) {
  const Tensor x = clipped(s.x[0], 1000);
  return nn::sigmoid(x) * (1 + x * nn::sigmoid(-x)) * t;
}

Tensor gelu_partial(const Step& s, int /*i*/, const Tensor& t) {
  using std::numbers::inv_sqrtpi;
  const Tensor z = clipped(s.x[0], 100) * (1 / std::numbers::sqrt2);
  return (0.5 * (1 + erf(z)) + inv_sqrtpi * z * exp(-z * z)) * t;
}

Tensor gelu_tanh_partial(const Step& s, int /*i*/, const Tensor& t) {
  constexpr double kCubic = 0.044715;
  const double scale = std::sqrt(2 / std::numbers::pi);
  const Tensor x = clipped(s.x[0], 100);
  const Tensor h = tanh(x * (scale + scale * kCubic * x * x));
  return 0.5 * (1 + h) * (1 + (1 - h) * x * (scale + 3 * scale * kCubic * x * x)) * t;
}

Tensor logaddexp_partial(const Step& s, int i, const Tensor& t) {
  const Tensor are_equal_infinities = s.x[0] == s.x[1] && isinf(s.x[0]);
  return nn::sigmoid(where(are_equal_infinities, 0, s.x[i] - s.x[1 - i])) * t;
}

Tensor erfinv_partial(const Step& s, int /*i*/, const Tensor& t) {
  return 0.5 / std::numbers::inv_sqrtpi * exp(s.y[0] * s.y[0]) * t;
}

Tensor lgamma_partial(const Step& s, int /*i*/, const Tensor& t) { return digamma(s.x[0]) * t; }

// The elements that equal a result share its derivative.
Tensors order_statistics_jvp(const Step& step, const Tensors& tangents) {
  const Tensor is_source = expand_dims(step.x[0], -2) == expand_dims(step.y[0], -1);
  const Tensor t = expand_dims(widened(tangents[0]), -2);
  return {cast(sum(where(is_source, t, 0), -1) / sum(cast(is_source, t.dtype()), -1),
               step.y[0].dtype())};
}

// A softmax's axes are those of the reductions in its body.
const ir::Node* first_reduction(const ir::Graph& graph, const ir::Node& call) {
  const std::vector<ir::Node>& nodes = ir::callee(graph, call).body.nodes;
  const auto found = std::ranges::find(nodes, Op::kSum, &ir::Node::op);
  return found == nodes.end() ? nullptr : &*found;
}

std::vector<int> softmax_axes(const Step& step) {
  const ir::Dims& axes =
      ir::reduced_axes(*first_reduction(*step.operation.graph, step.operation.node()));
  return {axes.begin(), axes.end()};
}

// The Jacobian is symmetric.
Tensor softmax_partial(const Step& s, int /*i*/, const Tensor& t) {
  return s.y[0] * (t - sum(s.y[0] * t, softmax_axes(s), keepdims));
}

// From the operand, since exp would magnify the rounding of the result.
Tensor probabilities(const Step& step) {
  return nn::softmax(widened(step.x[0]), softmax_axes(step));
}

Tensors log_softmax_jvp(const Step& step, const Tensors& tangents) {
  const Tensor t = widened(tangents[0]);
  return {cast(t - sum(probabilities(step) * t, softmax_axes(step), keepdims), step.y[0].dtype())};
}

void log_softmax_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Tensor g = widened(cotangents[0]);
  const Tensor total = sum(g, softmax_axes(step), keepdims);
  sums.add(step.x[0], cast(g - probabilities(step) * total, step.x[0].dtype()));
}

// Like a logsumexp's result, with the reduced axes kept.
Tensor with_kept_axes(const Step& step, const Tensor& y) {
  return reshape(
      y, make_shape(first_reduction(*step.operation.graph, step.operation.node())->type.shape));
}

// A row of impossible events, all minus infinity, has no effect. Tests and divisions are made once
// for each row, since a cross-entropy's gradient has little time for each logit.
Tensor times_logsumexp_weights(const Step& step, const Tensor& of_rows) {
  const Tensor x = widened(step.x[0]);
  const Tensor top = stop_gradient(max(x, softmax_axes(step), keepdims));
  const Tensor total = sum(exp(x - top), softmax_axes(step), keepdims);
  const Tensor is_impossible = top == constant_like(-INFINITY, top);
  const Tensor zero = constant_like(0, top);
  return exp(x - where(is_impossible, zero, top)) * where(is_impossible, zero, of_rows / total);
}

Tensors logsumexp_jvp(const Step& step, const Tensors& tangents) {
  const Tensor weights = times_logsumexp_weights(
      step, constant(1, arithmetic_dtype(step.x[0].dtype()), {}, step.x[0].device()));
  const Tensor total = sum(weights * tangents[0], softmax_axes(step));
  return {reshape(cast(total, step.y[0].dtype()), step.y[0].shape())};
}

void logsumexp_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  sums.add(step.x[0],
           cast(times_logsumexp_weights(step, widened(with_kept_axes(step, cotangents[0]))),
                step.x[0].dtype()));
}

struct Composite {
  std::string_view name;
  size_t operands;
  bool reduces;
  Rules rules;
};

constexpr Rules by_partial(Partial partial) {
  return {Op::kCall, Derivative::kByRule, widened_jvp, widened_vjp, batch_all_within_call, partial};
}
constexpr Rules by_rules(JvpRule jvp, VjpRule vjp, BatchRule batch = batch_all_within_call) {
  return {Op::kCall, Derivative::kByRule, jvp, vjp, batch};
}

constexpr auto kComposites = std::to_array<Composite>({
    {"relu", 1, false, by_partial(relu_partial)},
    {"sigmoid", 1, false, by_partial(sigmoid_partial)},
    {"silu", 1, false, by_partial(silu_partial)},
    {"gelu", 1, false, by_partial(gelu_partial)},
    {"gelu_tanh", 1, false, by_partial(gelu_tanh_partial)},
    {"logaddexp", 2, false, by_partial(logaddexp_partial)},
    {"erfinv", 1, false, by_partial(erfinv_partial)},
    {"lgamma", 1, false, by_partial(lgamma_partial)},
    {"order_statistics", 2, false, by_rules(order_statistics_jvp, nullptr)},
    {"softmax", 1, true, by_partial(softmax_partial)},
    {"log_softmax", 1, true, by_rules(log_softmax_jvp, log_softmax_vjp)},
    {"logsumexp", 1, true, by_rules(logsumexp_jvp, logsumexp_vjp)},
});

}  // namespace

const Rules* find_composite_rules(const ir::Graph& graph, const ir::Node& call) {
  for (const Composite& composite : kComposites) {
    if (composite.name != ir::callee(graph, call).name) continue;
    if (composite.operands != call.operands.size() || call.has_several_results()) continue;
    if (!composite.reduces || first_reduction(graph, call) != nullptr) return &composite.rules;
  }
  return find_attention_rules(graph, call);
}

}  // namespace braze::frontend
