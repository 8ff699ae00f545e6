// The rules of stop_gradient, checkpoint and custom_vjp.
#include "frontend/transforms/wrappers.h"

#include <charconv>

#include "frontend/transforms/dataflow.h"
#include "frontend/transforms/rules/families.h"
#include "ir/library/loop.h"

namespace braze::frontend {
namespace {

using ir::Op;

Tensors stop_unless_jvp(const Step& step, const Tensors& tangents) {
  return {where(step.x[1], tangents[0], constant_like(0, tangents[0]))};
}

void stop_unless_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  sums.add(step.x[0], stop_unless_jvp(step, cotangents)[0]);
}

Tensors batch_stop_unless(const Batch& batch) {
  const Tensor x = batch.mapped(0);
  return {stop_gradient_unless(x, batch.aligned(1, x.ndim() - 1))};
}

// The inputs are multiplied by a 1 that only the run knows, and that waits for the cotangent. So
// the second computation is not merged with the first, and does not start early. The differentiated
// function's own inputs, such as weights, are not worth that copy.
void checkpoint_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Tensors given = packed(cotangents);  // none, if only other ranks need the gradient
  const Tensor arrived = given.empty() ? constant(0, DType::f32, {}, step.operation.device)
                                       : reshape(given[0], {-1})[0];
  const Tensor one = where(isnan(arrived), 1.0, 1.0);
  Tensors operands = step.x;
  Marks is_copy;
  for (Tensor& x : operands) {
    is_copy.push_back(sums.wants(x) && !node_of(x).is_stored());
    if (!is_copy.back()) continue;
    x = x * cast(one, x.dtype());
    sums.watch(x);
  }
  Tape tape(sums);
  const ir::Graph& body = tape.body_of(step.operation);
  const Tensors results =
      tape.forward(body, bind_parameters(body, operands), body.outputs,
                   marked_outputs(body, present(cotangents)), step.operation.device);
  for (size_t i = 0; i < results.size(); ++i) sums.add(results[i], cotangents[i]);
  tape.backward();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (is_copy[i]) sums.add(step.x[i], sums.take(operands[i]));
  }
}

// The number of inputs, if the call has the form that wrappers.h describes. Otherwise 0.
size_t custom_inputs(const ir::Graph& graph, const ir::Node& call) {
  const std::string_view name = ir::callee(graph, call).name;
  size_t count = 0;
  if (name.starts_with(kCustomVjpPrefix))
    std::from_chars(name.begin() + kCustomVjpPrefix.size(), name.end(), count);
  return count < call.results.size() && call.results.size() <= call.operands.size() ? count : 0;
}

Tensors open_backward_rule(const Operation& operation, Tensors operands) {
  const ir::Node& node = operation.node();
  if (node.op != Op::kCall || ir::callee(*operation.graph, node).name != ir::kBackwardRule)
    return operation.apply(std::move(operands));
  return interpret_call(ir::body_of(*operation.graph, node), operands, operation.device);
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
           ", which is being differentiated, but the rule covers only its inputs; pass it as one, "
           "or to stop_gradient");
    }
  }

  [[nodiscard]] Tensors gradients(const Tensors& cotangents) const {
    Tensors arguments = step_.x;
    for (size_t i = 0; i < values_; ++i)
      arguments[inputs_ + i] = or_zeros(cotangents[i], step_.y[i]);
    Tensors known = bind_parameters(body_, arguments);
    for (size_t i = 0; i < values_; ++i) known[body_.outputs[i]] = step_.y[i];
    return interpret(body_, std::move(known), absl::MakeConstSpan(body_.outputs).subspan(values_),
                     step_.operation.device, open_backward_rule);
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
constexpr Rules kStopUnlessRules = {
    .op = Op::kCall, .jvp = stop_unless_jvp, .vjp = stop_unless_vjp, .batch = batch_stop_unless};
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
  if (name == kStopGradient || name == ir::kBackwardRule) return &kStopGradientRules;
  if (name == kStopUnless && call.operands.size() == 2 && !call.has_several_results() &&
      graph[call.operands[1]].type.dtype == ir::DType::kBool) {
    return &kStopUnlessRules;
  }
  if (name == kCheckpoint) return &kCheckpointRules;
  if (name == kUntracedVjp) return &kUntracedRules;
  return custom_inputs(graph, call) > 0 ? &kCustomRules : nullptr;
}

}  // namespace braze::frontend
