#include "frontend/transforms/softmax_shifts.h"

#include "ir/attributes.h"
#include "ir/function.h"

namespace braze::frontend {
namespace {

using ir::NodeId;
using ir::Op;

// Finds softmax(x - m), e / sum(e), e * (1 / sum(e)) and (e @ v) / sum(e), where e = exp(x - m),
// and nothing else reads the steps.
class ShiftFinder {
 public:
  ShiftFinder(const ir::Graph& graph, absl::Span<const NodeId> results)
      : graph_(graph), reads_(graph.size()) {
    for (const ir::Node& node : graph.nodes) {
      for (const NodeId operand : node.operands) ++reads_[operand];
    }
    for (const NodeId id : results) ++reads_[id];
  }

  // No node if `id` is not the end of a softmax.
  [[nodiscard]] NodeId shift_before(NodeId id) const {
    const ir::Node& node = graph_[id];
    if (node.op == Op::kCall) return shift_before_call(node);
    if (node.op != Op::kDivide && node.op != Op::kMultiply) return ir::kNoNode;
    const int side = is_only(node.operands[1], Op::kBroadcast) ? 1 : 0;
    if (!is_only(node.operands[side], Op::kBroadcast)) return ir::kNoNode;
    NodeId rows = behind_casts(graph_[node.operands[side]].operands[0]);
    if (node.op == Op::kMultiply ? !is_only(rows, Op::kDivide) : side == 0) return ir::kNoNode;
    if (node.op == Op::kMultiply) rows = behind_casts(graph_[rows].operands[1]);
    if (!is_only(rows, Op::kSum) || graph_[rows].type.rank() != node.type.rank())
      return ir::kNoNode;
    const ir::Dims& axes = ir::reduced_axes(graph_[rows]);
    NodeId e = behind_casts(node.operands[1 - side]);
    if (is_only(e, Op::kMatmul) && axes == ir::Dims{node.type.rank() - 1})
      e = behind_casts(graph_[e].operands[0]);
    if (graph_[e].op != Op::kExp || reads_[e] != 2 || behind_casts(graph_[rows].operands[0]) != e)
      return ir::kNoNode;
    return shift_of_rows(graph_[e].operands[0], graph_[rows]);
  }

 private:
  [[nodiscard]] NodeId shift_before_call(const ir::Node& call) const {
    const ir::Function& function = ir::callee(graph_, call);
    if (call.operands.size() != 1 || (function.name != "softmax" && function.name != "log_softmax"))
      return ir::kNoNode;
    const auto rows = std::ranges::find(function.body.nodes, Op::kSum, &ir::Node::op);
    return rows == function.body.nodes.end() ? ir::kNoNode : shift_of_rows(call.operands[0], *rows);
  }

  // The subtraction that gives `id`, if it takes one number from each row that `sum` adds up.
  [[nodiscard]] NodeId shift_of_rows(NodeId id, const ir::Node& sum) const {
    const NodeId shifted = behind_casts(id);
    if (!is_only(shifted, Op::kSubtract)) return ir::kNoNode;
    const ir::Node& shift = graph_[graph_[shifted].operands[1]];
    return shift.op == Op::kBroadcast && graph_[shift.operands[0]].type.shape == sum.type.shape
               ? shifted
               : ir::kNoNode;
  }

  [[nodiscard]] bool is_only(NodeId id, Op op) const {
    return graph_[id].op == op && reads_[id] == 1;
  }
  [[nodiscard]] NodeId behind_casts(NodeId id) const {
    while (is_only(id, Op::kCast) && ir::is_float(graph_[graph_[id].operands[0]].type.dtype))
      id = graph_[id].operands[0];
    return id;
  }

  const ir::Graph& graph_;
  std::vector<int> reads_;
};

}  // namespace

Marks find_softmax_shifts(const ir::Graph& graph, absl::Span<const NodeId> results) {
  const ShiftFinder finder(graph, results);
  Marks shifts(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const NodeId shift = finder.shift_before(id); shift != ir::kNoNode) shifts[shift] = true;
  }
  return shifts;
}

}  // namespace braze::frontend
