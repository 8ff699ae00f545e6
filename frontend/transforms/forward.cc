#include "frontend/transforms/forward.h"

#include "absl/container/flat_hash_map.h"
#include "frontend/transforms/loops/loops.h"
#include "frontend/transforms/rules.h"
#include "ir/library/loop.h"

namespace braze::frontend {
namespace {

Derived derive_forward(const Operation& operation, const Tensors& operands, const Tensors& tangents,
                       const Marks& wanted) {
  if (ir::is_loop(operation.op())) return loop_jvp(operation, operands, tangents, wanted);
  const Rules& rules = rules_of(*operation.graph, operation.node());
  if (rules.derivative == Derivative::kOfBody) {
    return interpret_forward(ir::body_of(*operation.graph, operation.node()), operands, tangents,
                             wanted, operation.device);
  }
  const Step step{operation, &rules, operands, operation.apply(operands)};
  if (rules.derivative == Derivative::kZero) return {step.y, Tensors(step.y.size())};
  return {step.y, rules.jvp(step, tangents)};
}

// The interpreter knows only tensors, and one tensor may be two arguments with different tangents.
// So a value with a tangent gets a node of its own, by which the tangent is found.
class Tangents {
 public:
  Tensor pair(const Tensor& value, const Tensor& tangent) {
    if (is_null(tangent) || value.size() == 0) return value;
    Tensor key = new_node(ir::Op::kParameter, value.dtype(), value.shape(), value.device());
    pairs_[&node_of(key)] = {key, value, tangent};
    return key;
  }
  Tensors pair(Tensors values, const Tensors& tangents) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = pair(values[i], tangents[i]);
    return values;
  }

  [[nodiscard]] Derived split(Tensors keys) const {
    Derived derived{.values = std::move(keys)};
    for (Tensor& value : derived.values) {
      const auto found = pairs_.find(&node_of(value));
      derived.derivatives.push_back(found == pairs_.end() ? Tensor() : found->second.tangent);
      if (found != pairs_.end()) value = found->second.value;
    }
    return derived;
  }

 private:
  struct Pair {
    Tensor key;
    Tensor value;
    Tensor tangent;
  };
  absl::flat_hash_map<const Node*, Pair> pairs_;
};

}  // namespace

Derived interpret_forward(const ir::Graph& graph, const Tensors& arguments, const Tensors& tangents,
                          const Marks& wanted, Device device) {
  const ResultMarks matters = influences(graph, marked_outputs(graph, wanted));
  Tangents known;
  const auto apply = [&](const Operation& operation, Tensors operands) {
    Derived given = known.split(std::move(operands));
    const Marks results = matters.of(operation.id);
    if (!(any_marked(results) && any_marked(present(given.derivatives))) &&
        !involves_other_ranks(graph, operation.node()))
      return operation.apply(std::move(given.values));
    Derived derived = derive_forward(operation, given.values, given.derivatives, results);
    return known.pair(std::move(derived.values), derived.derivatives);
  };
  return known.split(interpret_call(graph, known.pair(arguments, tangents), device, apply));
}

Derived push_forward(const Recording& f, const Tensors& x, const Tensors& tangents) {
  return stage(f, x, tangents, [&](const Tensors& parameters, Tensors seeds) {
    seeds.resize(parameters.size());
    return interpret_forward(f.graph, parameters, seeds, Marks(f.graph.outputs.size(), true),
                             f.device);
  });
}

}  // namespace braze::frontend
