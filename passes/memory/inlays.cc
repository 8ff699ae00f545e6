#include "passes/memory/inlays.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "ir/attributes.h"
#include "ir/views.h"

namespace braze::passes {

using ir::NodeId;

namespace {

// By node: a kernel stores it whole, and just one step reads it.
std::vector<bool> stored_for_one_step(const ir::Plan& plan) {
  std::vector<int> readers(plan.graph.size());
  for (const NodeId output : plan.graph.outputs)
    readers[ir::behind_reshapes(plan.graph, output)] = 2;
  for (const ir::Step& step : plan.steps) {
    for (const NodeId input : step.inputs) ++readers[input];
  }
  std::vector<bool> result(plan.graph.size());
  for (const ir::Step& step : plan.steps) {
    if (step.parts.empty() || step.clears_outputs) continue;
    for (const ir::Member& member : step.parts[0].group.members)
      result[member.node] = !member.writes_in_place && readers[member.node] == 1;
  }
  return result;
}

}  // namespace

void inlay_scalars(ir::Plan& plan) {
  const ir::Graph& graph = plan.graph;
  if (std::ranges::count(graph.nodes, ir::Op::kAssemble, &ir::Node::op) == 0) return;
  const std::vector<bool> can_move = stored_for_one_step(plan);
  absl::flat_hash_set<NodeId> dropped;
  for (ir::Step& step : plan.steps) {
    const NodeId whole = step.nodes[0];
    if (graph[whole].op != ir::Op::kAssemble) continue;
    std::erase_if(step.inputs, [&](NodeId piece) {
      return graph[graph[piece].operands[0]].op == ir::Op::kUndefined &&
             dropped.insert(piece).second;
    });
    for (NodeId& input : step.inputs) {
      const ir::Node& piece = graph[input];
      const NodeId value = ir::behind_reshapes(graph, piece.operands[0]);
      if (graph[value].type.size() != 1 || !can_move[value]) continue;
      plan.inlays.push_back(
          {value, whole, ir::piece_start(piece) * ir::byte_size(piece.type.dtype)});
      dropped.insert(std::exchange(input, value));
    }
  }
  std::erase_if(plan.steps,
                [&](const ir::Step& step) { return dropped.contains(step.nodes.back()); });
  std::vector<bool> is_inlaid(graph.size());
  for (const ir::Inlay& inlay : plan.inlays) is_inlaid[inlay.value] = true;
  for (ir::StoreReason& reason : plan.reasons) {
    if (is_inlaid[reason.node])
      reason = {reason.node, ir::kNoNode, "it is an element of a long concatenation"};
  }
}

}  // namespace braze::passes
