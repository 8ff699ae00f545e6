#include "runtime/debug/unfused_loop.h"

#include <algorithm>

#include "ir/library/loop.h"
#include "runtime/debug/debug_run.h"
#include "runtime/debug/unfused_run.h"
#include "support/status.h"

namespace braze::runtime {

absl::StatusOr<Values> run_loop_unfused(Device& device, const ir::Graph& graph,
                                        absl::Span<const Argument> arguments) {
  const ir::Node& loop = graph.nodes.back();
  ir::Graph operands = graph;
  operands.outputs.assign(loop.operands.begin(), loop.operands.end());
  BRAZE_ASSIGN_OR_RETURN(Values values, run_graph(device, operands, arguments));

  const ir::Graph body = ir::body_of(graph, loop);
  const WholeGraph computation(body);
  const bool is_while = loop.op == ir::Op::kWhile;
  const size_t control = is_while ? 0 : values.size() - 1;
  const int control_bytes = ir::byte_size(graph[loop.operands[control]].type.dtype);
  Checks failed;
  for (int64_t step = 0;; ++step) {
    int64_t steps = 0;
    BRAZE_RETURN_IF_ERROR(device.download(values[control].buffer, 0, control_bytes, &steps));
    for (const Value& value : values) {
      if (failed == nullptr && first_failure(value.checks) != nullptr) failed = value.checks;
    }
    if (failed != nullptr || steps <= (is_while ? 0 : step)) break;
    Values next;
    BRAZE_RETURN_IF_ERROR(
        run_unfused(device, {computation, kept_arguments(values), body.scalars}, next));
    std::ranges::move(next, values.begin());
  }
  values.resize(ir::state_count(loop));
  for (Value& value : values) value.checks = failed;
  return values;
}

}  // namespace braze::runtime
