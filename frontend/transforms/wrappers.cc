#include "frontend/transforms/wrappers.h"

#include <algorithm>

#include "braze/transforms.h"
#include "frontend/trace/composite.h"
#include "frontend/trace/effects.h"
#include "frontend/trace/interpreter.h"
#include "frontend/trace/loop_body.h"

namespace braze {

using namespace frontend;

namespace {

// A rule may call the function that it belongs to, as that of a linear solver does.
constinit thread_local int rules_being_traced = 0;

// Another thread may be the one that traces.
bool may_be_differentiated(const Tensors& x) {
  return TraceScope::is_any_open() ||
         std::ranges::any_of(x, [](const Tensor& each) { return node_of(each).is_tracer(); });
}

// A call without elements would vanish, and take its collectives with it.
bool add_spare(Tensors& values) {
  if (values.empty() || std::ranges::any_of(values, &Tensor::size)) return false;
  values.push_back(constant(0, DType::f32, {}, values[0].device()));
  return true;
}

Tensors wrap(std::string_view name, const TensorFunction& f, const Tensors& x) {
  bool has_spare = false;
  const auto function = [&](const Tensors& inputs) {
    Tensors outputs = call_user(f, inputs);
    has_spare = add_spare(outputs);
    return outputs;
  };
  Recording body = record_function(function, x, TraceScope::Kind::kDerivative);
  Tensors results = body.parameter_count() == 0
                        ? retrace_on(body, {})
                        : record_call(ir::Op::kCall, std::string(name), std::move(body), x);
  if (has_spare) results.pop_back();
  return results;
}

Tensors trace_rule(const Backward& backward, const Tensors& x, const Tensors& values,
                   const Tensors& cotangents) {
  ++rules_being_traced;
  const absl::Cleanup done = [] { --rules_being_traced; };
  Tensors gradients = call_user(backward, x, values, cotangents);
  for (size_t i = 0; i < std::min(gradients.size(), x.size()); ++i) {
    if (is_null(gradients[i]) || !is_inexact(x[i].dtype())) gradients[i] = constant_like(0, x[i]);
  }
  check_returned(gradients, x, "the rule", "the function takes");
  return gradients;
}

}  // namespace

Tensor frontend::stop_gradient_unless(const Tensor& x, const Tensor& counts) {
  if (!is_inexact(x.dtype()) || !node_of(x).is_tracer()) return x;
  const Tensor all = broadcast(x, *broadcast_shapes(x.shape(), counts.shape()));
  return composite(kStopUnless, {all, counts}, {}, [](const Tensors& in) { return in[0]; });
}

Tensor stop_gradient(Input x) {
  const Call call("stop_gradient", x.location());
  if (!node_of(x.tensor()).is_tracer()) return x.tensor();
  return composite(kStopGradient, {&x.tensor(), 1}, {}, [](const Tensors& in) { return in[0]; });
}

Tensors checkpoint(const TensorFunction& f, const Tensors& x, Location location) {
  const Call call("checkpoint", location);
  const Attendance attendance(Attendance::When::kIfTraced);
  return may_be_differentiated(x) ? wrap(kCheckpoint, f, x) : call_user(f, x);
}

Tensors custom_vjp(const TensorFunction& f, const Backward& backward, const Tensors& x,
                   Location location) {
  const Call call("custom_vjp", location);
  const Attendance attendance(Attendance::When::kIfTraced);
  if (!backward) fail("a function is empty");
  if (x.empty()) fail("needs at least one input");
  if (!may_be_differentiated(x)) return call_user(f, x);
  if (rules_being_traced == kMaxCustomVjpOrder) return wrap(kUntracedVjp, f, x);

  Tensors operands = x;
  add_spare(operands);
  const size_t inputs = operands.size();
  size_t values = 0;
  const auto record_both = [&] {
    const TraceScope scope(TraceScope::Kind::kDerivative);
    const Tensors given = scope.placeholders(operands);
    const Tensors own = part(given, 0, x.size());
    Tensors outputs = call_user(f, own);
    if (outputs.empty()) fail("the function returns no tensor");
    values = outputs.size();
    add_spare(outputs);
    // A value needs a node of its own, to be told from an input or a constant that it equals.
    for (Tensor& value : outputs) {
      value = trace(ir::Op::kCast, value.dtype(), value.shape(), {value});
      operands.push_back(constant_like(0, value));
    }
    const Tensors cotangents = scope.placeholders(outputs);
    const auto users_rule = [&](const Tensors& g) {
      Tensors gradients = trace_rule(backward, own, part(outputs, 0, values), part(g, 0, values));
      add_spare(gradients);
      return gradients;
    };
    Recording rule = record_function(users_rule, cotangents, TraceScope::Kind::kDerivative);
    const Tensors gradients = ir::has_effects(rule.graph)
                                  ? record_call(ir::Op::kCall, std::string(ir::kBackwardRule),
                                                std::move(rule), cotangents)
                                  : retrace_on(rule, cotangents);
    return record_body(scope, joined({given, cotangents}), joined({outputs, gradients}));
  };
  Recording body = record_both();
  Tensors results = record_call(ir::Op::kCall, absl::StrCat(std::string(kCustomVjpPrefix), inputs),
                                std::move(body), std::move(operands));
  results.resize(values);
  return results;
}

}  // namespace braze
