#include "passes/rewrite/followed_axis.h"

#include <algorithm>

#include "ir/attributes.h"

namespace braze::passes {

int64_t followed_axis(const ir::Graph& graph, const ir::Node& node, size_t side, int64_t axis) {
  using ir::Dims;
  using ir::Op;
  static_assert(ir::kIndexed == -1);
  const Dims& shape = graph[node.operands[side]].type.shape;
  const int64_t rank = std::ssize(shape);
  if (node.op == Op::kPermute)
    return std::ranges::find(ir::permutation(node), axis) - ir::permutation(node).begin();
  if (node.op == Op::kMatmul) return axis == (side == 0 ? rank - 1 : rank - 2) ? -1 : axis;
  if (node.op == Op::kBroadcast) return shape[axis] == 1 ? -1 : axis + node.type.rank() - rank;
  if (node.op == Op::kReshape) {
    // The axis that keeps its extent, with as many elements before it.
    int64_t before = ir::product(absl::MakeConstSpan(shape).first(axis));
    for (int64_t own = 0; own < node.type.rank() && shape[axis] > 1 && before > 0;
         before /= node.type.shape[own++]) {
      if (before == 1 && node.type.shape[own] == shape[axis]) return own;
      if (before % node.type.shape[own] != 0) break;
    }
    return -1;
  }
  if (node.op == Op::kSlice) {
    const ir::WindowAxis window = ir::window_axis(node, static_cast<int>(axis));
    return node.type.shape[axis] == shape[axis] && window.slot == ir::kNoSlot && window.step == 1
               ? axis
               : -1;
  }
  if (node.op == Op::kGather) return side == 0 ? ir::axis_sources(node)[axis] : axis;
  if (node.op == Op::kPad) return shape[axis] == node.type.shape[axis] ? axis : -1;
  if (node.op == Op::kConcat || node.op == Op::kRoll) return axis == ir::axis_of(node) ? -1 : axis;
  if (ir::is_sort(node.op) || node.op == Op::kPart) return axis == rank - 1 ? -1 : axis;
  const bool works_along =
      (kind(node.op) == ir::OpKind::kReduction || kind(node.op) == ir::OpKind::kScan) &&
      std::ranges::count(ir::reduced_axes(node), axis) > 0;
  return works_along ? -1 : axis;
}

}  // namespace braze::passes
