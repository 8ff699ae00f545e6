// The walk follows one element's reads down to memory, and keeps the box of the elements for which
// each read counts. That bounds the offsets of a mirrored border. For
//
//   y = concat(flip(x[:2]), x)[:n]
//
// y[i] reads x[i - 2] where i >= 2, and x[1 - i] only where i < 2. So it reads x between 2 before
// and 1 after its own position, and its interior starts at 2.
#include "passes/schedule/footprint.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <tuple>

#include "ir/attributes.h"
#include "ir/views.h"

namespace braze::passes {
namespace {

using ir::Index;
using ir::NodeId;
using ir::Range;

class FootprintWalk {
 public:
  FootprintWalk(const ir::Graph& graph, const ir::Group& group, const std::vector<NodeId>& nodes,
                const ir::Tuning& tuning)
      : graph_(graph), group_(group), nodes_(nodes), tuning_(tuning) {
    for (const std::vector<NodeId>& stage : group.stencil_stages) {
      if (stage != nodes) staged_.insert(stage.begin(), stage.end());
    }
    result_.shape = graph[nodes.back()].type.shape;
    variables_ = ir::any_element(pool_, result_.shape);
    for (const int64_t extent : result_.shape) result_.interior.push_back({0, extent - 1});
  }

  std::optional<Footprint> run() && {
    std::vector<Visit> pending;
    pending.reserve(nodes_.size());
    for (const NodeId id : nodes_) {
      pending.push_back({id, ir::reshape(pool_, variables_, result_.shape, graph_[id].type.shape),
                         result_.interior});
    }
    std::set<std::tuple<NodeId, Index, Box, bool>> seen;
    std::map<NodeId, std::vector<Visit>> loads;
    while (!pending.empty()) {
      Visit visit = std::move(pending.back());
      pending.pop_back();
      const ir::Node& node = graph_[visit.node];
      const bool is_splat = node.op == ir::Op::kScalar || node.op == ir::Op::kConstant;
      if (is_splat && !is_loaded(visit.node)) continue;
      const Index index = ir::flatten(pool_, visit.at, node.type.shape);
      // The other side of the grid is in no tile.
      if (visit.may_wrap && staged_.contains(visit.node)) return std::nullopt;
      if (!seen.emplace(visit.node, index, visit.box, visit.may_wrap).second) continue;
      if (is_central(visit.box) && !add_neighbour(visit.node, index)) return std::nullopt;
      if (is_loaded(visit.node)) {
        loads[visit.node].push_back(std::move(visit));
        continue;
      }
      if (kind(node.op) == ir::OpKind::kReduction) return std::nullopt;
      if (node.op == ir::Op::kRoll && graph_.is_fixed(ir::shift_slot(node))) {
        pending.push_back(through_roll(std::move(visit)));
        continue;
      }
      for (ir::Read& read : ir::reads(pool_, graph_, visit.node, visit.at)) {
        Box box = visit.box;
        if (narrow(box, read))
          pending.push_back({read.operand, std::move(read.at), std::move(box), visit.may_wrap});
      }
    }
    for (const auto& [source, visits] : loads) result_.reaches.push_back(reach(source, visits));
    for (Footprint::Neighbours& each : result_.neighbours) {
      std::ranges::sort(each.positions);
      each.positions.erase(std::ranges::unique(each.positions).begin(), each.positions.end());
    }
    return std::move(result_);
  }

 private:
  using Box = std::vector<Range>;
  struct Visit {
    NodeId node;
    ir::Coordinates at;
    Box box;  // of the elements for which it counts
    bool may_wrap = false;
  };

  // In the interior, a roll is a shift.
  Visit through_roll(Visit visit) {
    const ir::Node& roll = graph_[visit.node];
    const int64_t axis = ir::axis_of(roll);
    visit.at[axis] = pool_.add(visit.at[axis], pool_.offset(ir::roll_distance(graph_, roll)));
    Box unwrapped = visit.box;
    narrow(unwrapped, {.bounds = {{visit.at[axis], roll.type.shape[axis]}}});
    return {roll.operands[0], std::move(visit.at), std::move(visit.box), true};
  }

  [[nodiscard]] bool is_loaded(NodeId id) const {
    return staged_.contains(id) || std::ranges::binary_search(group_.inputs, id);
  }

  [[nodiscard]] bool is_central(const Box& box) const {
    for (size_t axis = 0; axis < box.size(); ++axis) {
      const int64_t centre = result_.shape[axis] / 2;
      if (centre < box[axis].low || centre > box[axis].high) return false;
    }
    return true;
  }

  [[nodiscard]] int axis_of(const ir::Term& term) const {
    const ir::Atom& atom = pool_.atom(term.atom);
    return atom.kind == ir::Atom::Kind::kVariable ? static_cast<int>(atom.key) : ir::kNoAxis;
  }

  // The one axis that `index` moves with, if it moves by `step`.
  [[nodiscard]] int moving_axis(Index index, int64_t step) const {
    int axis = ir::kNoAxis;
    for (const ir::Term& term : pool_[index].terms) {
      if (axis_of(term) == ir::kNoAxis) continue;
      if (axis != ir::kNoAxis || term.coefficient != step) return ir::kNoAxis;
      axis = axis_of(term);
    }
    return axis;
  }

  [[nodiscard]] Range range_in(const Box& box, Index index) const {
    Range range = {pool_[index].constant(), pool_[index].constant()};
    for (const ir::Term& term : pool_[index].terms) {
      const int axis = axis_of(term);
      const Range own = axis == ir::kNoAxis ? Range{0, pool_.atom(term.atom).high} : box[axis];
      range.low += std::min(term.coefficient * own.low, term.coefficient * own.high);
      range.high += std::max(term.coefficient * own.low, term.coefficient * own.high);
    }
    return range;
  }

  // A test changes its answer somewhere between `first` - 1 and `last`.
  void keep_out_of_interior(int axis, int64_t first, int64_t last) {
    const int64_t extent = result_.shape[axis];
    const int64_t margin = std::min(tuning_.stencils.max_halo, extent / 2);
    Range& interior = result_.interior[axis];
    if (last <= margin) interior.low = std::max(interior.low, last);
    if (first >= extent - margin) interior.high = std::min(interior.high, first - 1);
  }

  // Leaves the elements for which the read may count, and says whether there are any.
  bool narrow(Box& box, const ir::Read& read) {
    const bool is_in_interior = is_central(box);
    for (const ir::Bound& bound : read.bounds) {
      const Range whole = range_in(box, bound.index);
      if (whole.high < 0 || whole.low >= bound.extent) return false;
      for (const int64_t step : {1, -1}) {
        const int axis = moving_axis(bound.index, step);
        if (axis == ir::kNoAxis) continue;
        const Range rest = range_in(box, pool_.add(bound.index, variables_[axis], -step));
        // The lowest position within the bound is one of these.
        const Range first = step == 1
                                ? Range{-rest.high, -rest.low}
                                : Range{rest.low - bound.extent + 1, rest.high - bound.extent + 1};
        box[axis] = {std::max(box[axis].low, first.low),
                     std::min(box[axis].high, first.high + bound.extent - 1)};
        if (!is_in_interior) continue;
        keep_out_of_interior(axis, first.low, first.high);
        keep_out_of_interior(axis, first.low + bound.extent, first.high + bound.extent);
      }
    }
    return true;
  }

  // Whether a stencil kernel suits it.
  bool add_neighbour(NodeId id, Index index) {
    ir::Sum moving = pool_[index];
    const int64_t position = moving.constant();
    moving.literal = moving.offset = 0;
    const Index terms = pool_.make(std::move(moving));
    const auto [entry, added] = neighbours_.try_emplace({id, terms}, result_.neighbours.size());
    if (added) {
      Footprint::Neighbours found{id, is_loaded(id), staged_.contains(id)};
      for (const Index variable : variables_) {
        const std::optional<int64_t> stride = pool_.stride(terms, variable);
        if (!stride && found.is_loaded) return false;
        found.strides.push_back(stride.value_or(graph_[id].type.size()));
      }
      if (found.is_loaded && std::abs(found.strides.back()) > tuning_.schedule.short_row)
        return false;
      found.multiple =
          pool_.step(pool_[pool_.add(terms, variables_.back(), -found.strides.back())]);
      result_.neighbours.push_back(std::move(found));
    }
    result_.neighbours[entry->second].positions.push_back(position);
    return true;
  }

  // All that matters of an input is its cost, so its borders are left out.
  Footprint::Reach reach(NodeId source, const std::vector<Visit>& visits) {
    Footprint::Reach result{source, staged_.contains(source)};
    for (int axis = 0; axis < graph_[source].type.rank(); ++axis) {
      Footprint::Reach::Axis& own = result.axes.emplace_back();
      for (const Visit& visit : visits) {
        if (own.follows == ir::kNoAxis && is_central(visit.box))
          own.follows = moving_axis(visit.at[axis], 1);
      }
      std::optional<Range> hull;
      for (const Visit& visit : visits) {
        if (own.follows == ir::kNoAxis || (!result.is_staged && !is_central(visit.box))) continue;
        const Range offsets =
            range_in(visit.box, pool_.add(visit.at[axis], variables_[own.follows], -1));
        hull = hull ? hull->joined(offsets) : offsets;
      }
      own.offsets = hull.value_or(Range());
    }
    return result;
  }

  const ir::Graph& graph_;
  const ir::Group& group_;
  const std::vector<NodeId>& nodes_;
  const ir::Tuning& tuning_;
  std::set<NodeId> staged_;
  ir::IndexPool pool_;
  ir::Coordinates variables_;
  std::map<std::pair<NodeId, Index>, size_t> neighbours_;  // in the result
  Footprint result_;
};

}  // namespace

std::optional<Footprint> Footprint::of(const ir::Graph& graph, const ir::Group& group,
                                       const std::vector<NodeId>& nodes, const ir::Tuning& tuning) {
  if (graph[nodes.back()].type.rank() == 0) return std::nullopt;
  return FootprintWalk(graph, group, nodes, tuning).run();
}

}  // namespace braze::passes
