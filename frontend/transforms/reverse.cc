#include "frontend/transforms/reverse.h"

#include "frontend/transforms/loops/loops.h"
#include "frontend/transforms/rules.h"
#include "ir/library/loop.h"

namespace braze::frontend {
namespace {

// A jvp is linear in its tangents, so its own vjp is the same anywhere, and needs none of its
// values.
void transposed_jvp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  Tensors zeros;
  for (const Tensor& x : step.x) zeros.push_back(constant_like(0, x));
  const auto jvp = [&](Tensors tangents) {
    for (size_t i = 0; i < tangents.size(); ++i) {
      if (!sums.wants(step.x[i])) tangents[i] = {};
    }
    Tensors derivatives = step.rules->jvp(step, tangents);
    for (size_t i = 0; i < derivatives.size(); ++i) {
      if (is_null(derivatives[i])) derivatives[i] = constant_like(0, step.y[i]);
    }
    return derivatives;
  };
  add_cotangents_of(jvp, zeros, cotangents, step.x, sums);
}

}  // namespace

Tensors Tape::forward(const ir::Graph& graph, Tensors values, absl::Span<const ir::NodeId> wanted,
                      absl::Span<const ir::NodeId> seeded, Device device, Effects effects) {
  const ResultMarks matters = influences(graph, seeded);
  return interpret(
      graph, std::move(values), wanted, device,
      [&](const Operation& operation, Tensors operands) {
        return apply(operation, std::move(operands), matters.of(operation.id));
      },
      effects == Effects::kAll ? ir::effects_of(graph) : std::vector<ir::NodeId>());
}

Tensors Tape::apply(const Operation& operation, Tensors operands, const Marks& matters) {
  const Rules& rules = rules_of(*operation.graph, operation.node());
  // A while_loop has no reverse mode, so no rank can need one.
  const bool is_shared =
      involves_other_ranks(*operation.graph, operation.node()) && operation.op() != ir::Op::kWhile;
  const bool is_active = any_marked(matters) && std::ranges::any_of(operands, [&](const Tensor& x) {
                           return sums.wants(x);
                         });
  if (!(is_shared || is_active) || rules.derivative == Derivative::kZero)
    return operation.apply(std::move(operands));
  if (ir::is_loop(operation.op())) return record_loop(*this, operation, operands, matters);
  if (rules.derivative == Derivative::kOfBody && rules.vjp == nullptr) {
    const ir::Graph& body = body_of(operation);
    return forward(body, bind_parameters(body, operands), body.outputs,
                   marked_outputs(body, matters), operation.device);
  }
  Tensors results = operation.apply(operands);
  if (operation.op() == ir::Op::kReshape) {
    sums.watch(results[0]);
    return results;
  }
  note(
      results, matters,
      [this, step = Step{operation, &rules, std::move(operands), results}](const Tensors& given) {
        (step.rules->vjp != nullptr ? step.rules->vjp : transposed_jvp)(step, given, sums);
      },
      is_shared);
  return results;
}

ir::Graph& Tape::body_of(const Operation& operation) {
  return bodies_.emplace_back(ir::body_of(*operation.graph, operation.node()));
}

void Tape::note(const Tensors& results, const Marks& differentiated, Pullback pull,
                bool is_shared) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (differentiated[i]) sums.watch(results[i]);
  }
  entries_.push_back({Call::site(), results, std::move(pull), is_shared});
}

void Tape::backward() {
  for (; !entries_.empty(); entries_.pop_back()) {
    const Entry& entry = entries_.back();
    const ResumedCall call(entry.site);
    Tensors cotangents;
    for (const Tensor& result : entry.results) cotangents.push_back(sums.finish(result));
    if (entry.is_shared || any_marked(present(cotangents))) entry.pull(cotangents);
  }
}

Derived pull_back(const Recording& f, const Tensors& x, const Tensors& cotangents,
                  const Marks& wanted) {
  return stage(f, x, cotangents, [&](const Tensors& parameters, const Tensors& seeds) {
    const ir::Graph& graph = f.graph;
    Cotangents sums;
    Tape tape(sums);
    for (size_t i = 0; i < x.size(); ++i) {
      if (wanted[i]) tape.sums.watch(parameters[i]);
    }
    Derived derived{.values = tape.forward(graph, bind_parameters(graph, parameters), graph.outputs,
                                           marked_outputs(graph, present(seeds)), f.device)};
    for (size_t i = 0; i < seeds.size(); ++i) tape.sums.add(derived.values[i], seeds[i]);
    tape.backward();
    for (size_t i = 0; i < x.size(); ++i)
      derived.derivatives.push_back(tape.sums.finish(parameters[i]));
    return derived;
  });
}

void add_cotangents_of(absl::FunctionRef<Tensors(const Tensors&)> f, const Tensors& x,
                       const Tensors& cotangents, const Tensors& values, Cotangents& sums) {
  const Recording recording = record_function(f, x, TraceScope::Kind::kDerivative);
  const Tensors terms = pull_back(recording, x, cotangents, sums.wants_each(values)).derivatives;
  for (size_t i = 0; i < values.size(); ++i) sums.add(values[i], terms[i]);
}

}  // namespace braze::frontend
