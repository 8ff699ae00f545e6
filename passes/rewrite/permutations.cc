#include "passes/rewrite/permutations.h"

#include <algorithm>

#include "ir/attributes.h"
#include "passes/rewrite/formula.h"

namespace braze::passes {
namespace {

// `values` has equally many for each axis.
ir::Dims in_order_of(const ir::Dims& axes, const ir::Dims& values) {
  const int64_t each = std::ssize(values) / std::ssize(axes);
  ir::Dims ordered;
  for (const int64_t axis : axes)
    ordered.insert(ordered.end(), values.begin() + axis * each, values.begin() + (axis + 1) * each);
  return ordered;
}

}  // namespace

ir::Dims inverse_permutation(const ir::Dims& permutation) {
  ir::Dims inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(inverse); ++axis) inverse[permutation[axis]] = axis;
  return inverse;
}

bool can_move_beneath(const ir::Graph& graph, const ir::Node& node) {
  using enum ir::Op;
  if (node.op == kBroadcast) return graph[node.operands[0]].type.rank() == node.type.rank();
  // The result of argmax or argmin counts positions in the order of the axes.
  if (kind(node.op) == ir::OpKind::kReduction) return node.op != kArgMax && node.op != kArgMin;
  return kind(node.op) == ir::OpKind::kElementwise || kind(node.op) == ir::OpKind::kScan ||
         node.op == kSlice || node.op == kRoll || node.op == kPad || node.op == kConcat;
}

ir::NodeId compute_beneath(Replacement& out, ir::Node node, const ir::Dims& permutation) {
  const ir::Dims inverse = inverse_permutation(permutation);
  for (ir::NodeId& operand : node.operands) {
    // A pad's value has no axes.
    if (out.type(operand).rank() > 0) operand = Formula(out, operand).permuted(inverse).id();
  }
  node.type.shape = in_order_of(inverse, node.type.shape);
  if (node.op == ir::Op::kSlice || node.op == ir::Op::kPad) {
    node.attributes = in_order_of(inverse, node.attributes);
  } else if (node.op == ir::Op::kRoll || node.op == ir::Op::kConcat ||
             kind(node.op) == ir::OpKind::kScan) {
    node.attributes[0] = permutation[ir::axis_of(node)];
  } else if (kind(node.op) == ir::OpKind::kReduction) {
    for (int64_t& axis : node.attributes) axis = permutation[axis];
    std::ranges::sort(node.attributes);
  }
  return Formula(out, out.add(std::move(node))).permuted(permutation).id();
}

}  // namespace braze::passes
