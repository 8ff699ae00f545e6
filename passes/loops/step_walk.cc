#include "passes/loops/step_walk.h"

#include <algorithm>

namespace braze::passes {

bool StepWalk::can_count(const ir::Read& read) const {
  return graph_[read.operand].type.size() > 0 &&
         std::ranges::all_of(read.bounds, [&](const ir::Bound& bound) {
           const ir::Range range = pool.range(pool[bound.index]);
           return range.high >= 0 && range.low < bound.extent;
         });
}

bool StepWalk::add(ir::NodeId node, ir::Coordinates at) {
  // Views cost no work, so they have a limit of their own.
  constexpr int64_t kElementsPerWork = 8;
  constexpr int kMaxIndexDepth = 12;
  // Loads share their simplest divisions, but not those nested in others.
  constexpr int kPlainDepth = 1;
  constexpr int64_t kWorkOfDivision = 16;
  for (std::vector<Element> pending = {{node, std::move(at)}}; !pending.empty();) {
    const Element element = std::move(pending.back());
    pending.pop_back();
    const ir::Node& computed = graph_[element.node];
    const ir::Index index = ir::flatten(pool, element.at, computed.type.shape);
    if (!seen_.emplace(element.node, index, element.mask).second) continue;
    const bool reduces = ir::kind(computed.op) == ir::OpKind::kReduction;
    // Lanes exchange their totals, so all of them have to take part.
    if (reduces && lanes > 1 && element.mask != 0) return false;
    int64_t terms = reduces ? ir::reduced_length(graph_, computed) : 1;
    const bool is_shared = reduces && ir::lanes_share_reduction(pool, index, terms, lane, lanes);
    if (is_shared) terms /= lanes;
    if (counted_.emplace(element.node, index).second) {
      elements.push_back(element);
      work += computed.op == ir::Op::kParameter
                  ? 1 + kWorkOfDivision * std::max(pool.depth(index) - kPlainDepth, 0)
                  : terms * ir::info(computed.op).cost;
    }
    if (work > max_work_ || std::ssize(seen_) > kElementsPerWork * max_work_ ||
        pool.depth(index) > kMaxIndexDepth) {
      return false;
    }
    for (int64_t term = 0; reduces && term < terms; ++term) {
      const ir::Index position = pool.add(pool.literal(term), lane, is_shared ? terms : 0);
      pending.push_back({computed.operands[0],
                         ir::reduced_position(pool, graph_, computed, element.at, position),
                         element.mask});
    }
    if (reduces) continue;
    for (ir::Read& read : ir::reads(pool, graph_, element.node, element.at)) {
      const bool is_checked =
          computed.op == ir::Op::kGather && read.operand == computed.operands[0];
      const uint64_t mask = ir::mask_of(pool, read, element.mask) + (is_checked ? 1 : 0);
      if (can_count(read)) pending.push_back({read.operand, std::move(read.at), mask});
    }
  }
  return true;
}

bool StepWalk::add(ir::NodeId node, const ir::Share& share, ir::Index row) {
  for (int64_t number = 0; number < share.count(); ++number) {
    if (!add(node, share.element(pool, graph_[node].type.shape, row, number))) return false;
  }
  return true;
}

bool StepWalk::reaches_only(ir::NodeId node, const ir::Share& share, ir::Index row) {
  return std::ranges::all_of(elements, [&](const Element& element) {
    const ir::Dims& shape = graph_[node].type.shape;
    return element.node != node || share.number_of(pool, shape, row, element.at) ||
           (is_whole_warp && lanes == ir::kWarpLanes &&
            share.held_in_warp(pool, shape, row, element.at));
  });
}

}  // namespace braze::passes
