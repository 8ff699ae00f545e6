#include "passes/rewrite/memory_order.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "ir/attributes.h"
#include "ir/views.h"
#include "passes/rewrite/cse.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/formula.h"
#include "passes/rewrite/simplify.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

constexpr size_t kLargestCone = 32;

// The elementwise work on a reduction's terms, and the one permutation of all its whole operands.
struct Cone {
  std::set<NodeId> nodes;  // with its operands
  Dims permutation;
};

std::optional<Cone> cone_of(const Graph& graph, const Node& reduction, const ir::Target& target) {
  const ir::FusionTuning& tuning = target.tuning->fusion;
  // A search numbers its terms.
  if (kind(reduction.op) != ir::OpKind::kReduction || reduction.op == Op::kArgMax ||
      reduction.op == Op::kArgMin ||
      ir::reduced_length(graph, reduction) <= tuning.max_inline_reduction ||
      graph[reduction.operands[0]].type.size() <= tuning.small_tensor)
    return std::nullopt;
  Cone cone;
  for (std::vector<NodeId> pending = {reduction.operands[0]}; !pending.empty();) {
    const NodeId id = pending.back();
    const Node& node = graph[id];
    pending.pop_back();
    if (!cone.nodes.insert(id).second) continue;
    if (cone.nodes.size() > kLargestCone) return std::nullopt;
    if (kind(node.op) == ir::OpKind::kElementwise) {
      pending.insert(pending.end(), node.operands.begin(), node.operands.end());
    } else if (node.op == Op::kPermute &&
               is_stored_anyway(graph[ir::behind_reshapes(graph, node.operands[0])]) &&
               (cone.permutation.empty() || cone.permutation == ir::permutation(node))) {
      cone.permutation = ir::permutation(node);
    } else if (node.op != Op::kBroadcast && node.op != Op::kScalar && node.op != Op::kConstant) {
      return std::nullopt;
    }
  }
  if (cone.permutation.empty()) return std::nullopt;
  // Only rows that end the last axis would be walked against the order of memory.
  const int64_t last = std::ssize(cone.permutation) - 1;
  const auto densest = std::ranges::find(cone.permutation, last) - cone.permutation.begin();
  const bool gains =
      densest != last && ir::reduced_axes(reduction).back() == last &&
      graph[reduction.operands[0]].type.shape[densest] > target.tuning->schedule.short_axis;
  return gains ? std::optional(cone) : std::nullopt;
}

NodeId reduce_beneath(const Graph& graph, NodeId id, const Cone& cone, ir::Rewriter& rewriter) {
  Replacement out(rewriter, id);
  Dims inverse(cone.permutation.size());
  for (size_t axis = 0; axis < inverse.size(); ++axis)
    inverse[cone.permutation[axis]] = static_cast<int64_t>(axis);
  absl::flat_hash_map<NodeId, NodeId> beneath;
  for (const NodeId each : cone.nodes) {
    Node node = graph[each];
    if (kind(node.op) != ir::OpKind::kElementwise) {
      beneath[each] = Formula(out, rewriter[each]).permuted(inverse).id();
      continue;
    }
    for (NodeId& operand : node.operands) operand = beneath[operand];
    node.type.shape = out.type(node.operands[0]).shape;
    beneath[each] = out.add(std::move(node));
  }
  Node reduction = graph[id];
  reduction.operands = {beneath[reduction.operands[0]]};
  reduction.type.shape = out.type(reduction.operands[0]).shape;
  for (int64_t& axis : reduction.attributes)
    reduction.type.shape[axis = cone.permutation[axis]] = 1;
  std::ranges::sort(reduction.attributes);
  return Formula(out, out.add(std::move(reduction))).permuted(cone.permutation).id();
}

}  // namespace

Graph reduce_in_memory_order(Graph graph, const ir::Target& target) {
  const auto gains = [&](const Node& node) { return cone_of(graph, node, target).has_value(); };
  if (std::ranges::none_of(graph.nodes, gains)) return graph;
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const std::optional<Cone> cone = cone_of(graph, graph[id], target)) {
      rewriter.replace(id, reduce_beneath(graph, id, *cone, rewriter));
    } else {
      rewriter.copy(id);
    }
  }
  return remove_dead_nodes(merge_common_nodes(simplify(std::move(rewriter).finish())));
}

}  // namespace braze::passes
