// A shift is a slice that leaves out only a few elements at the ends of its axes, or a short roll,
// and a border is a pad or a concat that adds only a few. Shifts, borders and elementwise
// operations that feed each other form a region. In
//
//   p = pad(u, 1);  d = p[2:] - p[:-2];  y = d[1:] + d[:-1]
//
// all is one region. It is a chain because `d` is read at two positions and is itself a stencil.
#include "passes/fuse/stencil_chains.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "ir/attributes.h"
#include "ir/views.h"

namespace braze::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

class ChainSearch {
 public:
  ChainSearch(ir::Graph& graph, const ir::StencilTuning& tuning)
      : graph_(graph),
        tuning_(tuning),
        roles_(graph.size()),
        regions_(graph.size()),
        follows_stencil_(graph.size()) {
    std::iota(regions_.begin(), regions_.end(), 0);
  }

  std::vector<StencilRole> run() && {
    count_taps();
    const std::vector<bool> is_chain = find_chains();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      StencilRole& role = roles_[id];
      role.in_chain = is_chain[region_of(id)];
      if (ir::picks_random_word(graph_, node)) fix_window(node);
      if (!role.in_chain) {
        role.bordered = ir::kNoNode;
      } else if (role.bordered != ir::kNoNode) {
        for (const NodeId strip : node.operands) fix_strip(strip, role.bordered);
      } else if (node.op == Op::kUpdate || (is_window(node) && is_tap(node))) {
        fix_window(node);
      }
    }
    return std::move(roles_);
  }

 private:
  [[nodiscard]] bool is_most_of(const ir::Type& part, const ir::Type& whole) const {
    for (int axis = 0; axis < whole.rank(); ++axis) {
      const int64_t rest = whole.shape[axis] - part.shape[axis];
      if (rest > tuning_.max_halo || rest >= part.shape[axis]) return false;
    }
    return part.size() >= tuning_.least_size;
  }

  // Also for an update, whose window is then most of its base.
  [[nodiscard]] bool is_shift(const Node& node) const {
    if (node.op == Op::kRoll) {
      // A few last elements are components, as in a cross product.
      const int64_t last =
          ir::product(absl::MakeConstSpan(node.type.shape).subspan(ir::axis_of(node)));
      return std::abs(ir::roll_distance(graph_, node)) <= tuning_.max_roll &&
             last > tuning_.max_roll * tuning_.max_roll && node.type.size() >= tuning_.least_size;
    }
    if (node.op != Op::kSlice && node.op != Op::kUpdate) return false;
    for (int axis = 0; axis < node.type.rank(); ++axis) {
      if (ir::window_axis(node, axis).step != 1) return false;
    }
    return node.op == Op::kSlice ? is_most_of(node.type, graph_[node.operands[0]].type)
                                 : is_most_of(graph_[node.operands[1]].type, node.type);
  }

  [[nodiscard]] NodeId bordered_operand(const Node& node) const {
    if (node.op != Op::kPad && node.op != Op::kConcat) return ir::kNoNode;
    const size_t count = node.op == Op::kPad ? 1 : node.operands.size();
    for (size_t i = 0; i < count; ++i) {
      if (is_most_of(graph_[node.operands[i]].type, node.type)) return node.operands[i];
    }
    return ir::kNoNode;
  }

  // An update ends a region: in a loop, it is the step's result.
  [[nodiscard]] bool continues_region(NodeId id) const {
    const Node& node = graph_[id];
    return (kind(node.op) == ir::OpKind::kElementwise && node.type.size() >= tuning_.least_size) ||
           (is_window(node) && is_shift(node)) || roles_[id].bordered != ir::kNoNode;
  }

  // Any other slice shares nothing with its neighbours, and may be a window that moves.
  [[nodiscard]] bool is_tap(const Node& slice) const {
    return follows_stencil_[slice.operands[0]] || roles_[slice.operands[0]].taps > 1;
  }

  void count_taps() {
    std::vector<bool> is_read_unshifted(graph_.size());
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      StencilRole& role = roles_[id];
      if (is_read_unshifted[id]) add_taps(role, 1, 1);
      role.bordered = bordered_operand(node);
      const NodeId source = is_window(node) && is_shift(node) ? node.operands[0] : role.bordered;
      if (source != ir::kNoNode) {
        // Near an edge, a tap of a mirrored value reads either the value or its mirror image.
        add_taps(roles_[source], std::max(role.taps, 1),
                 std::max(role.taps_with_borders, 1) * (node.op == Op::kConcat ? 2 : 1));
      } else if (kind(node.op) == ir::OpKind::kElementwise) {
        for (const NodeId operand : node.operands) is_read_unshifted[operand] = true;
      }
    }
  }

  static void add_taps(StencilRole& role, int taps, int with_borders) {
    constexpr int kMostCounted = 1 << 20;
    role.taps = std::min(role.taps + taps, kMostCounted);
    role.taps_with_borders = std::min(role.taps_with_borders + with_borders, kMostCounted);
  }

  NodeId region_of(NodeId id) {
    while (regions_[id] != id) id = regions_[id] = regions_[regions_[id]];
    return id;
  }

  // By the node that stands for a region.
  std::vector<bool> find_chains() {
    std::vector<NodeId> links;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      const bool is_update = node.op == Op::kUpdate && is_shift(node);
      if (!is_update && !continues_region(id)) continue;
      for (size_t i = is_update ? 1 : 0; i < node.operands.size(); ++i) {
        const NodeId operand = node.operands[i];
        if (continues_region(operand)) regions_[region_of(operand)] = region_of(id);
        if (follows_stencil_[operand] || (is_window(node) && is_tap(node)))
          follows_stencil_[id] = !is_update;
      }
      const int least = follows_stencil_[id] ? 2 : tuning_.least_taps;
      if (kind(node.op) == ir::OpKind::kElementwise || roles_[id].bordered != ir::kNoNode) {
        if (roles_[id].taps >= least) links.push_back(id);
      }
    }
    std::vector<bool> is_chain(graph_.size());
    for (const NodeId link : links) is_chain[region_of(link)] = true;
    return is_chain;
  }

  // Only a strip that is cut from the value that it borders. Other boundary data may move.
  void fix_strip(NodeId strip, NodeId bordered) {
    std::vector<NodeId> views;
    for (NodeId id = strip; id != bordered; id = graph_[id].operands[0]) {
      if (kind(graph_[id].op) != ir::OpKind::kView || graph_[id].operands.size() > 1) return;
      views.push_back(id);
    }
    for (const NodeId id : views) {
      if (graph_[id].op == Op::kSlice) fix_window(graph_[id]);
    }
  }

  void fix_window(const Node& node) {
    graph_.fixed_slots.resize(graph_.scalars.size());
    ir::for_each_slot(node.op, node.attributes, [&](int64_t slot) {
      if (graph_.fixed_slots[slot]) return;
      graph_.fixed_slots[slot] = true;
      graph_.guards.push_back({.slot = static_cast<int>(slot), .bits = graph_.scalars[slot]});
    });
  }

  ir::Graph& graph_;
  const ir::StencilTuning& tuning_;
  std::vector<StencilRole> roles_;
  std::vector<NodeId> regions_;        // a forest, whose roots stand for their regions
  std::vector<bool> follows_stencil_;  // within its region
};

}  // namespace

std::vector<StencilRole> fix_stencil_offsets(ir::Graph& graph, const ir::StencilTuning& tuning) {
  return ChainSearch(graph, tuning).run();
}

}  // namespace braze::passes
