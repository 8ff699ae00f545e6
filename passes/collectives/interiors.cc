#include "passes/collectives/interiors.h"

#include <algorithm>

#include "ir/attributes.h"
#include "ir/views.h"
#include "passes/rewrite/dead_code.h"
#include "passes/route/match.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

// A smaller interior takes less time than the two further kernels.
constexpr int64_t kLeastInteriorBytes = 1 << 20;
// The borders are computed twice.
constexpr int64_t kLeastLengthPerBorder = 16;

// The positions at the two ends of one axis that may depend on a halo.
struct Borders {
  int axis = -1;
  int64_t low = 0;
  int64_t high = 0;
  bool is_computed = false;       // it is more than a view of the part and its halos
  NodeId interior = ir::kNoNode;  // the new node that equals it everywhere else
};

class InteriorSeparation {
 public:
  explicit InteriorSeparation(const Graph& graph)
      : graph_(graph), readers_(graph), rewriter_(graph), borders_(graph.size()) {}

  Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      rewriter_.copy(id);
      borders_[id] = adds_halos(id) ? start_at(id) : follow(id);
      if (borders_[id] && is_stored_anyway(id)) separate(id, *std::exchange(borders_[id], {}));
    }
    return remove_dead_nodes(std::move(rewriter_).finish());
  }

 private:
  [[nodiscard]] bool has_arrived(NodeId id) const {
    const Node& node = graph_[ir::behind_reshapes(graph_, id)];
    return node.op == Op::kResult && graph_[node.operands[0]].op == Op::kExchange;
  }

  [[nodiscard]] bool adds_halos(NodeId id) const {
    const Node& node = graph_[id];
    return node.op == Op::kConcat && node.operands.size() == 3 && has_arrived(node.operands[0]) &&
           has_arrived(node.operands[2]);
  }

  [[nodiscard]] bool is_stored_anyway(NodeId id) const {
    return std::ranges::any_of(readers_.of(id), [&](NodeId reader) {
      return reader == graph_.size() || adds_halos(reader);
    });
  }

  Borders start_at(NodeId id) {
    const Node& node = graph_[id];
    const auto axis = static_cast<int>(ir::axis_of(node));
    const auto width = [&](int side) { return graph_[node.operands[side]].type.shape[axis]; };
    Replacement out(rewriter_, id);
    Node pad{Op::kPad,
             node.type,
             {rewriter_[node.operands[1]], out.constant(0, {node.type.dtype})},
             ir::Dims(node.type.rank(), 0)};
    pad.attributes[axis] = width(0);
    return {.axis = axis, .low = width(0), .high = width(2), .interior = out.add(pad)};
  }

  int64_t fixed_offset(int64_t slot) {
    if (slot == ir::kNoSlot) return 0;
    rewriter_.guard({.slot = static_cast<int>(slot), .bits = graph_.scalars[slot]});
    return static_cast<int64_t>(graph_.scalars[slot]);
  }

  // Says whether it could tell where the borders of a view's operand end up.
  bool move_borders(const Node& view, Borders& borders) {
    const int axis = borders.axis;
    if (view.type.rank() != graph_[view.operands[0]].type.rank()) return false;
    const int64_t whole = graph_[view.operands[0]].type.shape[axis];
    const int64_t length = view.type.shape[axis];
    int64_t before = 0;  // the positions that it adds at each end
    int64_t after = 0;
    if (view.op == Op::kSlice) {
      const ir::WindowAxis window = ir::window_axis(view, axis);
      if (window.step != 1 || 2 * length < whole) return false;
      before = -fixed_offset(window.slot);
      after = length - whole - before;
    } else if (view.op == Op::kPad) {
      before = ir::padding_before(view)[axis];
      after = length - whole - before;
    } else if (view.op == Op::kRoll && ir::axis_of(view) == axis) {
      after = fixed_offset(ir::shift_slot(view));
      if (2 * after > whole) after -= whole;
      before = -after;
    } else if (view.op != Op::kRoll && (view.op != Op::kConcat || ir::axis_of(view) == axis)) {
      return false;
    }
    borders.low = std::max<int64_t>(borders.low + before, 0);
    borders.high = std::max<int64_t>(borders.high + after, 0);
    return true;
  }

  std::optional<Borders> follow(NodeId id) {
    const Node& old = graph_[id];
    const bool is_view = ir::kind(old.op) == ir::OpKind::kView;
    if (!is_view && ir::kind(old.op) != ir::OpKind::kElementwise) return std::nullopt;
    std::optional<Borders> result;
    Node node = rewriter_.translate(id);
    for (size_t i = 0; i < old.operands.size(); ++i) {
      const std::optional<Borders>& own = borders_[old.operands[i]];
      if (!own) continue;
      // A computed value that several windows read may be stored whole, for the borders too.
      if (is_view && own->is_computed && readers_.of(old.operands[i]).size() > 1)
        return std::nullopt;
      if (result && result->axis != own->axis) return std::nullopt;
      const Borders other = result.value_or(*own);
      result = {own->axis, std::max(own->low, other.low), std::max(own->high, other.high),
                own->is_computed || other.is_computed || !is_view};
      node.operands[i] = own->interior;
    }
    if (!result || (is_view && !move_borders(old, *result))) return std::nullopt;
    result->interior = rewriter_.add(id, std::move(node));
    return result;
  }

  // A window starts where a slot says, and passes add none. The slice that has been sent as a halo
  // nearly always has one that serves.
  [[nodiscard]] int64_t last_slot_up_to(int64_t position) const {
    int64_t best = ir::kNoSlot;
    for (const Node& node : graph_.nodes) {
      if (node.op != Op::kSlice) continue;
      ir::for_each_slot(node.op, node.attributes, [&](int64_t slot) {
        if (std::cmp_less_equal(graph_.scalars[slot], position) &&
            (best == ir::kNoSlot || graph_.scalars[slot] > graph_.scalars[best]))
          best = slot;
      });
    }
    return best;
  }

  void separate(NodeId id, const Borders& borders) {
    const ir::Type& type = graph_[id].type;
    if (type.bytes() < kLeastInteriorBytes || !borders.is_computed) return;
    const int64_t length = type.shape[borders.axis];
    const int64_t slot = borders.high == 0 ? ir::kNoSlot : last_slot_up_to(length - borders.high);
    const int64_t high = borders.high == 0 ? 0 : length - fixed_offset(slot);
    if ((borders.low + high) * kLeastLengthPerBorder > length) return;
    NodeId value = borders.interior;
    for (const auto& [start, count] :
         {std::pair(ir::kNoSlot, borders.low), std::pair(slot, high)}) {
      if (count == 0) continue;
      Node slice{Op::kSlice, type, {rewriter_[id]}, ir::leading_window(type.rank())};
      slice.type.shape[borders.axis] = count;
      slice.attributes[static_cast<size_t>(borders.axis) * ir::WindowAxis::kCount] = start;
      value = rewriter_.add(
          id, {Op::kUpdate, type, {value, rewriter_.add(id, slice)}, slice.attributes});
    }
    rewriter_.replace(id, value);
  }

  const Graph& graph_;
  const Readers readers_;
  ir::Rewriter rewriter_;
  std::vector<std::optional<Borders>> borders_;
};

}  // namespace

Graph separate_interiors(Graph graph) {
  if (std::ranges::count(graph.nodes, Op::kExchange, &Node::op) == 0) return graph;
  return InteriorSeparation(graph).run();
}

}  // namespace braze::passes
