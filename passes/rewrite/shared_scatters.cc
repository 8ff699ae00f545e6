#include "passes/rewrite/shared_scatters.h"

#include <algorithm>

#include "ir/attributes.h"
#include "passes/rewrite/formula.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

constexpr int kMostSearches = 16;  // each passes over the graph

// Its updates outweigh a pass over its result, and go to global memory one by one.
bool is_candidate(const Graph& graph, const Node& node, const ir::Target& target) {
  if (node.op != Op::kScatterAdd || node.type.rank() == 0) return false;
  const ir::Type& updates = graph[node.operands[1]].type;
  const int64_t row_bytes =
      node.type.bytes() /
      (ir::axis_sources(node)[0] == 0 ? std::max<int64_t>(node.type.shape[0], 1) : 1);
  return ir::axis_sources(node).back() == ir::kIndexed &&
         row_bytes > target.shared_bytes_per_block &&
         std::max(updates.rank(), node.type.rank()) < ir::kMaxRank &&
         updates.size() >= std::max(node.type.size(), target.tuning->fusion.small_tensor);
}

bool have_same_places(const Node& a, const Node& b) {
  return a.op == b.op && a.type == b.type && a.attributes == b.attributes &&
         std::equal(a.operands.begin() + 2, a.operands.end(), b.operands.begin() + 2);
}

struct Scatters {
  std::vector<NodeId> nodes;
  std::vector<bool> follows;  // by node: it is one of them, or depends on one
};

// Those from `first` on that can join it, up to a sector of memory.
Scatters alike_from(const Graph& graph, NodeId first) {
  constexpr size_t kSectorBytes = 32;
  Scatters found{{first}, std::vector<bool>(graph.size())};
  found.follows[first] = true;
  for (NodeId id = first + 1; id < graph.size(); ++id) {
    const Node& node = graph[id];
    found.follows[id] =
        std::ranges::any_of(node.operands, [&](NodeId operand) { return found.follows[operand]; });
    if (found.follows[id] || !have_same_places(node, graph[first]) ||
        found.nodes.size() * byte_size(node.type.dtype) == kSectorBytes)
      continue;
    found.nodes.push_back(id);
    found.follows[id] = true;
  }
  return found;
}

ir::Dims with_last(ir::Dims shape, int64_t extent) {
  shape.push_back(extent);
  return shape;
}

void add_joint_scatter(const Graph& graph, const std::vector<NodeId>& scatters,
                       ir::Rewriter& rewriter) {
  const int64_t count = std::ssize(scatters);
  Replacement out(rewriter, scatters[0]);
  Node joint = rewriter.translate(scatters[0]);
  const ir::Dims points = out.type(joint.operands[1]).shape;
  for (const int side : {0, 1}) {
    const ir::Type part = out.type(joint.operands[side]);
    Node stack{Op::kConcat, {part.dtype, with_last(part.shape, count)}, {}, {part.rank()}};
    for (const NodeId id : scatters)
      stack.operands.push_back(
          out.reshape(rewriter[graph[id].operands[side]], with_last(part.shape, 1)));
    joint.operands[side] = out.add(std::move(stack));
  }
  for (size_t i = 2; i < joint.operands.size(); ++i) {
    joint.operands[i] = out.broadcast(out.reshape(joint.operands[i], with_last(points, 1)),
                                      with_last(points, count));
  }
  const ir::Type each = joint.type;
  joint.type.shape.push_back(count);
  joint.attributes.push_back(std::ssize(points));
  const Formula all(out, out.add(std::move(joint)));
  for (int64_t i = 0; i < count; ++i)
    rewriter.replace(scatters[i], all.window(each.rank(), i, i + 1).reshaped(each.shape).id());
}

// What reads an earlier one moves behind the last.
Graph join(const Graph& graph, const Scatters& scatters) {
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < scatters.nodes.back(); ++id) {
    if (!scatters.follows[id]) rewriter.copy(id);
  }
  add_joint_scatter(graph, scatters.nodes, rewriter);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (rewriter[id] == ir::kNoNode) rewriter.copy(id);
  }
  return std::move(rewriter).finish();
}

}  // namespace

Graph share_scatter_indices(Graph graph, const ir::Target& target) {
  // Stretches and collectives rely on the order of the nodes.
  if (!target.is_simt() || !graph.stretch_starts.empty() ||
      std::ranges::count(graph.nodes, Op::kExchange, &Node::op) > 0)
    return graph;
  int searches = 0;
  for (NodeId id = 0; id < graph.size() && searches < kMostSearches; ++id) {
    if (!is_candidate(graph, graph[id], target)) continue;
    ++searches;
    if (const Scatters scatters = alike_from(graph, id); scatters.nodes.size() > 1)
      graph = join(graph, scatters);
  }
  return graph;
}

}  // namespace braze::passes
