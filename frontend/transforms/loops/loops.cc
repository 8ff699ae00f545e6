#include "frontend/transforms/loops/loops.h"

#include "frontend/trace/loop_body.h"
#include "frontend/transforms/forward.h"
#include "ir/library/loop.h"
#include "support/intern.h"

namespace braze::frontend {

Marks differentiated_parameters(const ir::Graph& body, const Marks& active, const Marks& wanted) {
  Marks marks = dependent_parameters(body, active, Through::kDerivatives);
  const Marks matters = influencing_parameters(body, wanted, active.size());
  for (size_t i = 0; i < marks.size(); ++i) marks[i] = marks[i] && matters[i];
  return marks;
}

Tensors run_loop(const Operation& like, const Tensors& first, const Tensor& count,
                 absl::FunctionRef<Tensors(const Tensors&)> step) {
  Site site = Call::site();
  site.name = support::intern(ir::callee(*like.graph, like.node()).name);
  const ResumedCall call(site);
  const Marks is_state = present(first);
  LoopBody loop;
  const Tensors state = unpacked(loop.state(packed(first)), is_state);
  const Tensors next = step(state);
  for (size_t i = 0; i < first.size(); ++i) {
    if (is_state[i]) loop.add_next(is_null(next[i]) ? constant_like(0, state[i]) : next[i]);
  }
  if (is_null(count)) return unpacked(std::move(loop).while_first_is_true(), is_state);
  return unpacked(std::move(loop).repeat(count), is_state);
}

// The tangents are further state.
Derived loop_jvp(const Operation& loop, const Tensors& operands, const Tensors& tangents,
                 const Marks& wanted) {
  const ir::Graph body = ir::body_of(*loop.graph, loop.node());
  const size_t parts = body.outputs.size();
  const Marks differentiated = differentiated_parameters(body, present(tangents), wanted);
  Tensors first = part(operands, 0, parts);
  for (size_t i = 0; i < parts; ++i) {
    const Tensor& x = operands[i];
    first.push_back(!differentiated[i]      ? Tensor()
                    : !is_null(tangents[i]) ? tangents[i]
                    : node_of(x).op == ir::Op::kUndefined
                        ? undefined(x.dtype(), x.shape(), x.device())
                        : constant_like(0, x));
  }
  const Tensors last = run_loop(loop, first, count_of(loop, operands), [&](const Tensors& state) {
    const Derived next = interpret_forward(
        body, joined({part(state, 0, parts), part(operands, parts)}),
        joined({part(state, parts), part(tangents, parts)}), differentiated, loop.device);
    return joined({next.values, next.derivatives});
  });
  return {part(last, 0, parts), part(last, parts)};
}

}  // namespace braze::frontend
