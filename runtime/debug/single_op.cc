#include "runtime/debug/single_op.h"

#include <algorithm>

#include "absl/container/btree_set.h"
#include "ir/attributes.h"
#include "ir/source_lines.h"

namespace braze::runtime {
namespace {

using ir::NodeId;
using ir::Op;

std::vector<NodeId> nodes_read_by(const ir::Graph& whole, NodeId root) {
  std::vector<NodeId> nodes;
  absl::btree_set<NodeId, std::greater<>> pending = {root};
  while (!pending.empty()) {
    const NodeId id = nodes.emplace_back(*pending.begin());
    pending.erase(pending.begin());
    if (id == root || is_read_in_place(whole[id].op)) {
      pending.insert(whole[id].operands.begin(), whole[id].operands.end());
    }
  }
  std::ranges::reverse(nodes);
  return nodes;
}

}  // namespace

SingleOp single_op(const ir::Graph& whole, NodeId id) {
  SingleOp op{.graph = {.functions = whole.functions, .sources = whole.sources},
              .nodes = nodes_read_by(whole, id)};
  for (const NodeId old : op.nodes) {
    ir::Node node = whole[old];
    op.graph.lines.push_back(line_of(whole, std::exchange(node.origin, ir::kNoNode)));
    if (node.op == Op::kParameter || (old != id && !is_read_in_place(node.op))) {
      node = ir::parameter(node.type, {.number = static_cast<int>(op.inputs.size())});
      op.inputs.push_back(old);
    }
    for (NodeId& operand : node.operands) {
      operand = static_cast<NodeId>(std::ranges::lower_bound(op.nodes, operand) - op.nodes.begin());
    }
    // Numbering the slots anew lets equal operations share a plan, wherever they stand in the
    // whole.
    ir::for_each_slot(node.op, node.attributes, [&](int64_t& slot) {
      op.graph.scalars.push_back(whole.scalars[slot]);
      slot = std::ssize(op.graph.scalars) - 1;
    });
    op.graph.add(std::move(node));
  }

  return op;
}

}  // namespace braze::runtime
