#include "passes/rewrite/pieces.h"

#include <algorithm>

#include "ir/attributes.h"
#include "ir/rewriter.h"
#include "passes/rewrite/components.h"

namespace braze::passes {
namespace {

constexpr double kLargestCost = 1e6;

// For each node, the work that a fused reader would do for one of its elements, or more.
std::vector<double> fused_costs(const ir::Graph& graph) {
  std::vector<double> costs(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    const ir::OpKind sort = kind(node.op);
    if (node.op == ir::Op::kBroadcast ||
        (sort != ir::OpKind::kElementwise && sort != ir::OpKind::kView))
      continue;
    double cost = info(node.op).cost;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (i == 0 || node.operands[i] != node.operands[i - 1]) cost += costs[node.operands[i]];
    }
    costs[id] = std::min(cost, kLargestCost);
  }
  return costs;
}

}  // namespace

ir::Graph split_long_concats(const ir::Graph& graph, const ir::Target& target) {
  const ir::FusionTuning& tuning = target.tuning->fusion;
  const std::vector<double> costs = fused_costs(graph);
  const auto is_costly_stack = [&](const ir::Node& node) {
    if (!is_short_stack(graph, node, target)) return false;
    double all = 0;
    for (const ir::NodeId piece : node.operands) all += costs[piece];
    const double wasted = all - all / static_cast<double>(node.operands.size());
    return wasted > 2 * byte_size(node.type.dtype) * tuning.byte_cost;
  };
  ir::Rewriter rewriter(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    ir::Node node = rewriter.translate(id);
    if (node.op == ir::Op::kConcat &&
        (std::ssize(node.operands) > tuning.max_selected_pieces || is_costly_stack(graph[id]))) {
      const int64_t axis = ir::axis_of(node);
      int64_t start = 0;
      for (ir::NodeId& operand : node.operands) {
        const int64_t extent = rewriter.result()[operand].type.shape[axis];
        operand = rewriter.add(id, {ir::Op::kPiece, node.type, {operand}, {axis, start}});
        start += extent;
      }
      node.op = ir::Op::kAssemble;
      node.attributes.clear();
    }
    rewriter.replace(id, std::move(node));
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
