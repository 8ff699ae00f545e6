#include "passes/rewrite/components.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "ir/attributes.h"
#include "passes/rewrite/cse.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/simplify.h"
#include "passes/route/match.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::Node;
using ir::NodeId;
using ir::Op;

constexpr int kNoAxis = -1;

// Without the `count` entries of one axis.
Dims without(Dims values, int axis, ptrdiff_t count = 1) {
  values.erase(values.begin() + axis * count, values.begin() + (axis + 1) * count);
  return values;
}

bool has_window(const Node& node) { return node.op == Op::kSlice || node.op == Op::kUpdate; }

class Separator {
 public:
  Separator(const ir::Graph& graph, const ir::Target& target)
      : graph_(graph), axes_(graph.size(), kNoAxis), families_(graph.size()), rewriter_(graph) {
    std::iota(families_.begin(), families_.end(), 0);
    for (NodeId id = 0; id < graph.size(); ++id) {
      note_slots(graph[id]);
      axes_[id] = is_short_stack(graph, graph[id], target)
                      ? static_cast<int>(ir::axis_of(graph[id]))
                      : inherit_axis(id);
    }
    keep_families_that_are_taken_apart();
  }

  [[nodiscard]] bool has_work() const { return std::ranges::count(axes_, kNoAxis) < graph_.size(); }

  ir::Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (axes_[id] == kNoAxis) {
        rewriter_.copy(id);
        continue;
      }
      Replacement out(rewriter_, id);
      Node whole{Op::kConcat, graph_[id].type, {}, {axes_[id]}};
      Dims piece = whole.type.shape;
      std::vector<NodeId> components;
      for (int64_t i = 0, count = std::exchange(piece[axes_[id]], 1); i < count; ++i) {
        components.push_back(compute(out, id, i));
        whole.operands.push_back(out.reshape(components.back(), piece));
      }
      components_[id] = std::move(components);
      rewriter_.replace(id, std::move(whole));
    }
    return std::move(rewriter_).finish();
  }

 private:
  // Passes add no slots, so the components of other values are read with those of the program's own
  // slices, by the number of components and the position.
  void note_slots(const Node& node) {
    if (node.op != Op::kSlice) return;
    for (int axis = 0; axis < node.type.rank(); ++axis) {
      const int64_t slot = ir::window_axis(node, axis).slot;
      if (slot != ir::kNoSlot && node.type.shape[axis] == 1)
        slots_.try_emplace({graph_[node.operands[0]].type.shape[axis], graph_.scalars[slot]}, slot);
    }
  }

  [[nodiscard]] bool keeps_components(const Node& node, int axis) const {
    if (has_window(node)) return ir::window_axis(node, axis).step == 1;
    if (node.op == Op::kRoll || node.op == Op::kConcat) return ir::axis_of(node) != axis;
    if (node.op == Op::kPad)
      return node.type.shape[axis] == graph_[node.operands[0]].type.shape[axis];
    return kind(node.op) == ir::OpKind::kElementwise;
  }

  int inherit_axis(NodeId id) {
    const Node& node = graph_[id];
    int axis = kNoAxis;
    for (const NodeId operand : node.operands) {
      const int own = axes_[operand];
      if (own != kNoAxis && (axis == kNoAxis || own == axis) && keeps_components(node, own) &&
          graph_[operand].type.shape[own] > 1) {
        axis = own;
        families_[family_of(operand)] = id;
      }
      if (node.op == Op::kUpdate) break;  // a buffer that only receives a stack stays whole
    }
    return axis;
  }

  NodeId family_of(NodeId id) {
    while (families_[id] != id) id = families_[id] = families_[families_[id]];
    return id;
  }

  void keep_families_that_are_taken_apart() {
    std::vector<bool> is_taken_apart(graph_.size());
    std::vector<bool> lacks_slot(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (axes_[id] == kNoAxis) continue;
      const Node& node = graph_[id];
      const int64_t count = node.type.shape[axes_[id]];
      if (node.op == Op::kSlice && count == 1) is_taken_apart[family_of(id)] = true;
      for (int64_t i = 1; i < count; ++i) {
        if (!slots_.contains({count, i})) lacks_slot[family_of(id)] = true;
      }
      if (node.op != Op::kUpdate) continue;
      const int64_t written = graph_[node.operands[1]].type.shape[axes_[id]];
      if (written != 1 && written != count) lacks_slot[family_of(id)] = true;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_taken_apart[family_of(id)] || lacks_slot[family_of(id)]) axes_[id] = kNoAxis;
    }
  }

  int64_t fixed(int64_t slot) {
    if (slot == ir::kNoSlot) return 0;
    rewriter_.guard({.slot = static_cast<int>(slot), .bits = graph_.scalars[slot]});
    return static_cast<int64_t>(graph_.scalars[slot]);
  }

  // Component `i` of any value, which has lost that axis.
  NodeId component(Replacement& out, NodeId id, int axis, int64_t i) {
    if (axes_[id] == axis) return components_[id][i];
    const Node& node = graph_[id];
    const Dims shape = without(node.type.shape, axis);
    const int64_t count = node.type.shape[axis];
    if (count == 1) return out.reshape(rewriter_[id], shape);
    if (node.op == Op::kScalar || node.op == Op::kConstant)
      return out.add({node.op, {node.type.dtype, shape}, {}, node.attributes});
    if (node.op == Op::kBroadcast) {
      Dims source = graph_[node.operands[0]].type.shape;
      source.insert(source.begin(), node.type.rank() - source.size(), 1);
      if (source[axis] == 1)
        return out.broadcast(out.reshape(rewriter_[node.operands[0]], without(source, axis)),
                             shape);
    }
    Node slice{Op::kSlice, node.type, {rewriter_[id]}};
    slice.type.shape[axis] = 1;
    for (int each = 0; each < node.type.rank(); ++each) {
      const int64_t slot = each == axis && i > 0 ? slots_.at({count, i}) : ir::kNoSlot;
      fixed(slot);
      ir::WindowAxis{.slot = slot}.append_to(slice.attributes);
    }
    return out.reshape(out.add(std::move(slice)), shape);
  }

  NodeId compute(Replacement& out, NodeId id, int64_t i) {
    const Node& whole = graph_[id];
    const int axis = axes_[id];
    if (whole.op == Op::kConcat && ir::axis_of(whole) == axis)
      return component(out, whole.operands[i], axis, 0);

    Node node = rewriter_.translate(id);
    node.type.shape = without(node.type.shape, axis);
    const int64_t start = has_window(whole) ? fixed(ir::window_axis(whole, axis).slot) : 0;
    node.operands[0] =
        component(out, whole.operands[0], axis, whole.op == Op::kSlice ? start + i : i);
    if (whole.op == Op::kUpdate &&
        (i < start || i >= start + graph_[whole.operands[1]].type.shape[axis]))
      return node.operands[0];
    for (size_t side = 1; whole.op != Op::kPad && side < node.operands.size(); ++side)
      node.operands[side] = component(out, whole.operands[side], axis, i - start);

    if (has_window(whole) || whole.op == Op::kPad) {
      node.attributes =
          without(node.attributes, axis, has_window(whole) ? ir::WindowAxis::kCount : 1);
    } else if ((whole.op == Op::kRoll || whole.op == Op::kConcat) && ir::axis_of(whole) > axis) {
      --node.attributes[0];
    }
    return out.add(std::move(node));
  }

  const ir::Graph& graph_;
  std::vector<int> axes_;         // along which a node has components
  std::vector<NodeId> families_;  // a forest of the nodes that pass components to each other
  absl::flat_hash_map<std::pair<int64_t, int64_t>, int64_t> slots_;
  absl::flat_hash_map<NodeId, std::vector<NodeId>> components_;
  ir::Rewriter rewriter_;
};

}  // namespace

bool is_short_stack(const ir::Graph& graph, const Node& node, const ir::Target& target) {
  if (node.op != Op::kConcat) return false;
  const ir::FusionTuning& tuning = target.tuning->fusion;
  const auto axis = static_cast<size_t>(ir::axis_of(node));
  return std::ssize(node.operands) == node.type.shape[axis] &&
         std::ssize(node.operands) <= tuning.max_selected_pieces &&
         graph[node.operands[0]].type.size() > tuning.small_tensor &&
         ir::product(absl::MakeConstSpan(node.type.shape).subspan(axis + 1)) >= target.warp_size;
}

ir::Graph separate_components(ir::Graph graph, const ir::Target& target) {
  const auto is_stack = [&](const Node& node) { return is_short_stack(graph, node, target); };
  if (std::ranges::none_of(graph.nodes, is_stack)) return graph;
  Separator separator(graph, target);
  if (!separator.has_work()) return graph;
  return remove_dead_nodes(
      merge_common_nodes(simplify(remove_dead_nodes(std::move(separator).run()))));
}

}  // namespace braze::passes
