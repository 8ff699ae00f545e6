#include "frontend/trace/effects.h"

#include <algorithm>

#include "frontend/trace/evaluate.h"
#include "frontend/trace/node.h"
#include "frontend/trace/trace_scope.h"

namespace braze::frontend {

Tensors record_effect(const Tensors& operands, absl::FunctionRef<Tensors()> record) {
  TraceScope* const scope = TraceScope::innermost();
  uint64_t trace = scope == nullptr ? 0 : scope->number();
  for (const Tensor& operand : operands) trace = std::max(trace, node_of(operand).trace);
  // It is recorded as a tracer, which no survey finds. One could run it and ignore its failure.
  Tensors results = [&] {
    const absl::Cleanup restore = [outer = std::exchange(this_thread().work.body, UINT64_MAX)] {
      this_thread().work.body = outer;
    };
    return record();
  }();
  Node* effect = nullptr;
  for (const Tensor& result : results) {
    Node& node = node_of(result);
    if (!node.is_tracer()) continue;  // it has no elements
    effect = node.is_result ? node.operands[0] : &node;
    effect->trace = node.trace = trace;
  }
  if (scope == nullptr) {
    evaluate(results);
  } else if (effect != nullptr) {
    scope->add_effect(handle_on(*effect));
  }
  return results;
}

}  // namespace braze::frontend
