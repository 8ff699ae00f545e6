#include "frontend/transforms/softmax_shifts.h"

#include "ir/attributes.h"

namespace braze::frontend {
namespace {

using ir::NodeId;
using ir::Op;

// Finds e / sum(e) and (e @ v) / sum(e), where e = exp(x - m), and nothing else reads the steps.
class ShiftFinder {
 public:
  ShiftFinder(const ir::Graph& graph, absl::Span<const NodeId> results)
      : graph_(graph), reads_(graph.size()) {
    for (const ir::Node& node : graph.nodes) {
      for (const NodeId operand : node.operands) ++reads_[operand];
    }
    for (const NodeId id : results) ++reads_[id];
  }

  // No node if `id` is not the division.
  [[nodiscard]] NodeId shift_before(NodeId id) const {
    const ir::Node& quotient = graph_[id];
    if (quotient.op != Op::kDivide || !is_only(quotient.operands[1], Op::kBroadcast))
      return ir::kNoNode;
    const NodeId rows = behind_casts(graph_[quotient.operands[1]].operands[0]);
    if (!is_only(rows, Op::kSum) || graph_[rows].type.rank() != quotient.type.rank())
      return ir::kNoNode;
    const ir::Dims& axes = ir::reduced_axes(graph_[rows]);
    NodeId e = behind_casts(quotient.operands[0]);
    if (is_only(e, Op::kMatmul) && axes == ir::Dims{quotient.type.rank() - 1})
      e = behind_casts(graph_[e].operands[0]);
    if (graph_[e].op != Op::kExp || reads_[e] != 2 || behind_casts(graph_[rows].operands[0]) != e)
      return ir::kNoNode;
    const NodeId shifted = behind_casts(graph_[e].operands[0]);
    if (!is_only(shifted, Op::kSubtract)) return ir::kNoNode;
    const ir::Node& shift = graph_[graph_[shifted].operands[1]];
    return shift.op == Op::kBroadcast &&
                   graph_[shift.operands[0]].type.shape == graph_[rows].type.shape
               ? shifted
               : ir::kNoNode;
  }

 private:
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
