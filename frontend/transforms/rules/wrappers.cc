// The rules of stop_gradient, checkpoint and custom_vjp.
#include "frontend/transforms/wrappers.h"

#include <charconv>

#include "frontend/transforms/dataflow.h"
#include "frontend/transforms/rules/families.h"
#include "ir/library/loop.h"

namespace braze::frontend {
namespace {

using ir::Op;

// The inputs are multiplied by a 1 that only the run knows, and that waits for the cotangent. So
// the second computation is not merged with the first, and does not start early. The differentiated
// function's own inputs, such as weights, are not worth that copy.
void checkpoint_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Tensor arrived = reshape(packed(cotangents)[0], {-1})[0];
  const Tensor one = where(isnan(arrived), 1.0, 1.0);
  Tensors operands = step.x;
  for (Tensor& x : operands) {
    if (sums.wants(x) && !node_of(x).is_stored()) x = x * cast(one, x.dtype());
  }
  const ir::Graph body = ir::body_of(*step.operation.graph, step.operation.node());
  const auto compute = [&](const Tensors& x) {
    return interpret_call(body, x, step.operation.device);
  };
  add_cotangents_of(compute, operands, cotangents, step.x, sums);
}

// The number of inputs, if the call has the form that wrappers.h describes. Otherwise 0.
size_t custom_inputs(const ir::Graph& graph, const ir::Node& call) {
  const std::string_view name = ir::callee(graph, call).name;
  size_t count = 0;
  if (name.starts_with(kCustomVjpPrefix))
    std::from_chars(name.begin() + kCustomVjpPrefix.size(), name.end(), count);
  return count < call.results.size() && call.results.size() <= call.operands.size() ? count : 0;
}

class CustomRule {
 public:
  explicit CustomRule(const Step& step)
      : step_(step),
        body_(ir::body_of(*step.operation.graph, step.operation.node())),
        inputs_(custom_inputs(*step.operation.graph, step.operation.node())),
        values_(step.y.size() - inputs_) {}

  [[nodiscard]] Tensors values() const { return part(step_.y, 0, values_); }
  [[nodiscard]] size_t inputs() const { return inputs_; }

  // The rule says nothing of the function's captures. Those of the rule itself are constants.
  void check_captures(absl::FunctionRef<bool(size_t)> is_differentiated) const {
    const Marks is_read = ancestors(body_, absl::MakeConstSpan(body_.outputs).first(values_));
    for (ir::NodeId id = 0; id < body_.size(); ++id) {
      if (body_[id].op != Op::kParameter || !is_read[id]) continue;
      const auto number = static_cast<size_t>(ir::parameter_info(body_[id]).number);
      if (number < inputs_ || !is_differentiated(number)) continue;
      fail("the function captures ", describe(step_.x[number]),
           ", which is being differentiated, but the rule covers only its inputs; pass it as one");
    }
  }

  [[nodiscard]] Tensors gradients(const Tensors& cotangents) const {
    Tensors arguments = step_.x;
    for (size_t i = 0; i < values_; ++i)
      arguments[inputs_ + i] = or_zeros(cotangents[i], step_.y[i]);
    Tensors known = bind_parameters(body_, arguments);
    for (size_t i = 0; i < values_; ++i) known[body_.outputs[i]] = step_.y[i];
    return interpret(body_, std::move(known), absl::MakeConstSpan(body_.outputs).subspan(values_),
                     step_.operation.device);
  }

 private:
  const Step& step_;
  ir::Graph body_;
  size_t inputs_;
  size_t values_;
};

void custom_rule_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const CustomRule rule(step);
  rule.check_captures([&](size_t i) { return sums.wants(step.x[i]); });
  const Tensors gradients = rule.gradients(cotangents);
  for (size_t i = 0; i < gradients.size(); ++i) sums.add(step.x[i], gradients[i]);
}

// The user's rule is linear in the cotangents, and its transpose is the forward rule.
Tensors custom_rule_jvp(const Step& step, const Tensors& tangents) {
  const CustomRule rule(step);
  rule.check_captures([&](size_t i) { return !is_null(tangents[i]); });
  Tensors zeros = rule.values();
  for (Tensor& value : zeros) value = constant_like(0, value);
  const Recording backward = record_function([&](const Tensors& g) { return rule.gradients(g); },
                                             zeros, TraceScope::Kind::kDerivative);
  Tensors derivatives =
      pull_back(backward, zeros, part(tangents, 0, rule.inputs()), Marks(zeros.size(), true))
          .derivatives;
  derivatives.resize(step.y.size());
  return derivatives;
}

// Each example has a gradient of its own, also by an input that they share.
Tensors batch_custom_rule(const Batch& batch) {
  Batch spread = batch;
  for (size_t i = 0; i < batch.operation.node().results.size(); ++i) spread.x[i] = batch.mapped(i);
  return batch_within_call(spread);
}

Tensors refuse_untraced(const Step& /*step*/, const Tensors& /*tangents*/) {
  fail("rules that use custom_vjp themselves give derivatives up to order ", kMaxCustomVjpOrder);
}

constexpr Rules kStopGradientRules = {
    .op = Op::kCall, .derivative = Derivative::kZero, .batch = batch_within_call};
constexpr Rules kCheckpointRules = {.op = Op::kCall,
                                    .derivative = Derivative::kOfBody,
                                    .vjp = checkpoint_vjp,
                                    .batch = batch_within_call};
constexpr Rules kCustomRules = {
    .op = Op::kCall, .jvp = custom_rule_jvp, .vjp = custom_rule_vjp, .batch = batch_custom_rule};
constexpr Rules kUntracedRules = {
    .op = Op::kCall, .jvp = refuse_untraced, .batch = batch_within_call};

}  // namespace

const Rules* find_wrapper_rules(const ir::Graph& graph, const ir::Node& call) {
  const std::string_view name = ir::callee(graph, call).name;
  if (name == kStopGradient) return &kStopGradientRules;
  if (name == kCheckpoint) return &kCheckpointRules;
  if (name == kUntracedVjp) return &kUntracedRules;
  return custom_inputs(graph, call) > 0 ? &kCustomRules : nullptr;
}

}  // namespace braze::frontend
