#include "runtime/debug/single_op.h"

#include <algorithm>

#include "absl/container/btree_set.h"
#include "runtime/debug/describe.h"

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

// Numbering the slots anew lets equal operations share a plan, wherever they stand in the whole.
void move_slots(ir::Node& node, const ir::Graph& from, ir::Graph& to) {
  for (size_t i = 0; i < node.attributes.size(); ++i) {
    if (!names_slot(node.op, node.attributes, i)) continue;
    to.scalars.push_back(from.scalars[node.attributes[i]]);
    node.attributes[i] = std::ssize(to.scalars) - 1;
  }
}

}  // namespace

SingleOp single_op(const ir::Graph& whole, NodeId id) {
  SingleOp op{.nodes = nodes_read_by(whole, id)};
  for (const NodeId old : op.nodes) {
    ir::Node node = whole[old];
    op.graph.lines.push_back(line_of(whole, std::exchange(node.origin, ir::kNoNode)));
    if (node.op == Op::kParameter || (old != id && !is_read_in_place(node.op))) {
      node = {Op::kParameter, node.type, {}, {std::ssize(op.inputs), ir::kMaxAlignment, 0}};
      op.inputs.push_back(old);
    }
    for (NodeId& operand : node.operands) {
      operand = static_cast<NodeId>(std::ranges::lower_bound(op.nodes, operand) - op.nodes.begin());
    }
    move_slots(node, whole, op.graph);
    op.graph.add(std::move(node));
  }
  op.graph.outputs = {op.graph.size() - 1};
  return op;
}

bool is_traced(Op op) {
  return op != Op::kGemm && op != Op::kAttention && kind(op) != ir::OpKind::kAssembly;
}

std::vector<uint64_t> key_of(const ir::Graph& graph) {
  // No other kind of key starts with this, since none has that many nodes.
  std::vector<uint64_t> key = {~uint64_t{0}, graph.scalars.size()};
  const auto append = [&key](const auto& list) {
    key.push_back(list.size());
    key.insert(key.end(), list.begin(), list.end());
  };
  append(graph.outputs);
  for (const ir::Node& node : graph.nodes) {
    key.push_back(static_cast<uint64_t>(node.op) << 8 | static_cast<uint64_t>(node.type.dtype));
    append(node.type.shape);
    append(node.operands);
    append(node.attributes);
  }
  return key;
}

}  // namespace braze::runtime
