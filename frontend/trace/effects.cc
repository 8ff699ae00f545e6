#include "frontend/trace/effects.h"

#include <algorithm>
#include <exception>

#include "frontend/trace/call.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/node.h"
#include "frontend/trace/trace_scope.h"
#include "ir/source_lines.h"
#include "runtime/distributed/lapses.h"

namespace braze::frontend {

Tensors record_effect(const Tensors& operands, absl::FunctionRef<Tensors()> record) {
  const Attendance attendance;
  ++this_thread().effects;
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

Attendance::Attendance(When when)
    : exceptions_(std::uncaught_exceptions()),
      failures_(runtime::failures_noted()),
      effects_(when == When::kIfTraced ? this_thread().effects : UINT64_MAX) {}

// An inner Attendance may have noted the failure already, or the ranks may have shared it.
Attendance::~Attendance() {
  if (std::uncaught_exceptions() == exceptions_ || runtime::failures_noted() != failures_ ||
      this_thread().effects == effects_)
    return;
  runtime::note_lapse(absl::StrCat(Call::name(), " at ", ir::to_string(line_of(Call::site()))));
}

}  // namespace braze::frontend
