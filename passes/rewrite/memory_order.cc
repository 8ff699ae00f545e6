#include "passes/rewrite/memory_order.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "ir/attributes.h"
#include "ir/views.h"
#include "passes/rewrite/cse.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/permutations.h"
#include "passes/rewrite/simplify.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

constexpr size_t kLargestReducedCone = 32;
constexpr size_t kLargestCone = 512;

bool shifts(const Node& node) { return node.op == Op::kSlice || node.op == Op::kRoll; }
bool is_pointwise(const Node& node) { return kind(node.op) == ir::OpKind::kElementwise; }
// Such an operand can take any permutation at no cost.
bool is_scalar_or_broadcast(const Node& node) {
  return node.op == Op::kBroadcast || node.op == Op::kScalar || node.op == Op::kConstant ||
         node.type.rank() == 0;
}

// The work that leads to a value from operands that all have one permutation.
struct Cone {
  std::set<NodeId> nodes;
  std::set<NodeId> permuted;  // the operands, apart from scalars and broadcasts
  Dims permutation;
};

class ConeSearch {
 public:
  ConeSearch(const Graph& graph, const ir::Target& target)
      : graph_(graph),
        target_(target),
        tuning_(target.tuning->fusion),
        readers_(graph),
        follows_(graph.size()) {}

  // Each cone is listed under the node that gives its result.
  std::map<NodeId, Cone> run() && {
    follow_permutations();
    std::map<NodeId, Cone> cones;
    std::vector<bool> is_taken(graph_.size());
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (!follows_[id] || is_taken[id]) continue;
      std::optional<Cone> cone = between_permutations(id);
      if (!cone) cone = of_stencil(id);
      if (cone) {
        for (const NodeId each : cone->nodes) is_taken[each] = true;
      } else {
        cone = of_reduction(id);
      }
      if (cone) cones.emplace(id, *std::move(cone));
    }
    return cones;
  }

 private:
  void follow_permutations() {
    std::vector<bool> may_be_read(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      const bool belongs =
          can_move_beneath(graph_, node) &&
          std::ranges::all_of(node.operands, [&](NodeId each) { return may_be_read[each]; });
      follows_[id] = belongs && std::ranges::any_of(node.operands, [&](NodeId each) {
                       return follows_[each] || graph_[each].op == Op::kPermute;
                     });
      may_be_read[id] = belongs || node.op == Op::kPermute || is_scalar_or_broadcast(node);
    }
  }

  [[nodiscard]] std::optional<Cone> gather(NodeId last, absl::FunctionRef<bool(NodeId)> belongs,
                                           size_t largest) const {
    Cone cone{.nodes = {last}};
    const auto& operands = graph_[last].operands;
    for (std::vector<NodeId> pending(operands.begin(), operands.end()); !pending.empty();) {
      const NodeId id = pending.back();
      const Node& node = graph_[id];
      pending.pop_back();
      if (node.type.rank() > 0 && belongs(id)) {
        if (cone.nodes.insert(id).second)
          pending.insert(pending.end(), node.operands.begin(), node.operands.end());
        if (cone.nodes.size() > largest) return std::nullopt;
      } else if (node.op == Op::kPermute &&
                 (cone.permuted.empty() || cone.permutation == ir::permutation(node))) {
        cone.permuted.insert(id);
        cone.permutation = ir::permutation(node);
      } else if (!is_scalar_or_broadcast(node)) {
        return std::nullopt;
      }
    }
    return cone.permuted.empty() ? std::nullopt : std::optional(std::move(cone));
  }

  // A cone whose only reader undoes its permutation, so that both permutations cancel.
  [[nodiscard]] std::optional<Cone> between_permutations(NodeId id) const {
    const NodeId reader = readers_.of(id).size() == 1 ? readers_.of(id)[0] : graph_.size();
    if (reader == graph_.size() || graph_[reader].op != Op::kPermute) return std::nullopt;
    const auto belongs = [&](NodeId each) { return follows_[each] || is_pointwise(graph_[each]); };
    std::optional<Cone> cone = gather(id, belongs, kLargestCone);
    if (!cone || ir::permutation(graph_[reader]) != inverse_permutation(cone->permutation) ||
        graph_[*cone->permuted.begin()].type.size() <= tuning_.small_tensor)
      return std::nullopt;
    const std::vector<NodeId> inner(cone->nodes.begin(), std::prev(cone->nodes.end()));
    return readers_.only_feed(inner, id) ? cone : std::nullopt;
  }

  [[nodiscard]] bool reads_memory(const Cone& cone) const {
    return std::ranges::all_of(cone.permuted, [&](NodeId id) {
      return is_stored_anyway(graph_[ir::behind_reshapes(graph_, graph_[id].operands[0])]);
    });
  }

  // Whether the last axis of `shape` goes against the order of memory.
  [[nodiscard]] bool transposes(const Cone& cone, const Dims& shape) const {
    const int64_t densest = inverse_permutation(cone.permutation).back();
    return densest != std::ssize(shape) - 1 && shape[densest] > target_.tuning->schedule.short_axis;
  }

  [[nodiscard]] std::optional<Cone> of_reduction(NodeId id) const {
    const Node& node = graph_[id];
    const ir::Type& terms = graph_[node.operands[0]].type;
    // Only rows that end the last axis go against the order of memory.
    if (kind(node.op) != ir::OpKind::kReduction ||
        ir::reduced_length(graph_, node) <= tuning_.max_inline_reduction ||
        terms.size() <= tuning_.small_tensor || ir::reduced_axes(node).back() != terms.rank() - 1)
      return std::nullopt;
    const auto belongs = [&](NodeId each) { return is_pointwise(graph_[each]); };
    std::optional<Cone> cone = gather(id, belongs, kLargestReducedCone);
    return cone && reads_memory(*cone) && transposes(*cone, terms.shape) ? cone : std::nullopt;
  }

  // Any other tap would still transpose its operand.
  [[nodiscard]] bool has_every_tap(const Cone& cone) const {
    return std::ranges::all_of(cone.permuted, [&](NodeId id) {
      return std::ranges::all_of(readers_.of(id), [&](NodeId reader) {
        return reader == graph_.size() || !shifts(graph_[reader]) || cone.nodes.contains(reader);
      });
    });
  }

  // A kernel that transposes has no stages, so a stencil of a stencil would store them.
  [[nodiscard]] bool is_chain(const Cone& cone) const {
    return std::ranges::any_of(cone.nodes, [&](NodeId id) {
      return !is_pointwise(graph_[id]) && is_pointwise(graph_[graph_[id].operands[0]]);
    });
  }

  // Beneath the permutation, a large broadcast operand would be read against the order of memory.
  [[nodiscard]] bool broadcasts_much(const Cone& cone) const {
    return std::ranges::any_of(cone.nodes, [&](NodeId id) {
      return std::ranges::any_of(graph_[id].operands, [&](NodeId operand) {
        return graph_[operand].op == Op::kBroadcast &&
               graph_[graph_[operand].operands[0]].type.size() > tuning_.small_tensor;
      });
    });
  }

  // A GPU computes the stencil into the shared tile that transposes its result. A CPU would still
  // transpose each load.
  [[nodiscard]] std::optional<Cone> of_stencil(NodeId id) const {
    const ir::Type& type = graph_[id].type;
    if (!target_.is_simt() || type.size() <= tuning_.small_tensor || !is_pointwise(graph_[id]))
      return std::nullopt;
    const auto is_tap = [&](NodeId each) { return shifts(graph_[each]); };
    const auto belongs = [&](NodeId each) {
      return is_pointwise(graph_[each]) || is_tap(each) || graph_[each].op == Op::kPad;
    };
    std::optional<Cone> cone = gather(id, belongs, kLargestCone);
    const bool gains = cone && std::ranges::count_if(cone->nodes, is_tap) > 1 &&
                       has_every_tap(*cone) && transposes(*cone, type.shape) &&
                       reads_memory(*cone) && !is_chain(*cone) && !broadcasts_much(*cone);
    return gains ? cone : std::nullopt;
  }

  const Graph& graph_;
  const ir::Target& target_;
  const ir::FusionTuning& tuning_;
  const Readers readers_;
  // By node: whether it depends on a kPermute through work that can all move beneath that.
  std::vector<bool> follows_;
};

// It copies the cone, since other readers may be better off with the original.
NodeId move_beneath(const Graph& graph, const Cone& cone, ir::Rewriter& rewriter) {
  absl::flat_hash_map<NodeId, NodeId> moved;
  for (const NodeId id : cone.nodes) {
    Node node = graph[id];
    for (NodeId& operand : node.operands)
      operand = cone.nodes.contains(operand) ? moved[operand] : rewriter[operand];
    Replacement out(rewriter, id);
    moved[id] = compute_beneath(out, std::move(node), cone.permutation);
  }
  return moved[*cone.nodes.rbegin()];
}

}  // namespace

Graph work_in_memory_order(Graph graph, const ir::Target& target) {
  if (std::ranges::count(graph.nodes, Op::kPermute, &Node::op) == 0) return graph;
  const std::map<NodeId, Cone> cones = ConeSearch(graph, target).run();
  if (cones.empty()) return graph;
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto found = cones.find(id); found != cones.end()) {
      rewriter.replace(id, move_beneath(graph, found->second, rewriter));
    } else {
      rewriter.copy(id);
    }
  }
  return remove_dead_nodes(merge_common_nodes(simplify(std::move(rewriter).finish())));
}

}  // namespace braze::passes
