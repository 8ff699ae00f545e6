#include "passes/rewrite/simplify.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "ir/attributes.h"
#include "ir/rewriter.h"
#include "ir/views.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::OpKind;
using ir::Type;

bool is_splat(const Node& node) { return node.op == Op::kScalar || node.op == Op::kConstant; }

absl::Span<const int64_t> without_leading_ones(absl::Span<const int64_t> shape) {
  while (!shape.empty() && shape.front() == 1) shape.remove_prefix(1);
  return shape;
}

// Whether the axes longer than 1 stay in order, and so every element in its place.
bool moves_only_unit_axes(const Node& permute) {
  int64_t previous = -1;
  for (int axis = 0; axis < permute.type.rank(); ++axis) {
    if (permute.type.shape[axis] == 1) continue;
    if (ir::permutation(permute)[axis] < previous) return false;
    previous = ir::permutation(permute)[axis];
  }
  return true;
}

// A window as large as the whole can only be at position 0.
bool window_is_whole(const Node& node, const Type& whole, const Type& part) {
  if (whole != part) return false;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    if (whole.shape[axis] > 1 && ir::window_axis(node, axis).step != 1) return false;
  }
  return true;
}

// Each rule takes a node whose operands are already simple, and returns the new node that stands
// for it. A rule that makes further nodes does so through emit(), and they are strictly simpler, so
// the recursion is a few calls deep.
class Simplifier {
 public:
  explicit Simplifier(const ir::Graph& graph) : graph_(graph), rewriter_(graph) {}

  ir::Graph run() && {
    for (current_ = 0; current_ < graph_.size(); ++current_) {
      rewriter_.replace(current_, emit(rewriter_.translate(current_)));
    }
    return std::move(rewriter_).finish();
  }

 private:
  [[nodiscard]] const Node& at(NodeId id) const { return rewriter_.result()[id]; }
  [[nodiscard]] bool is_empty(NodeId id) const { return at(id).type.size() == 0; }
  NodeId keep(Node node) { return rewriter_.add(current_, std::move(node)); }

  NodeId constant(const Type& type, double value) {
    const auto bits = static_cast<int64_t>(ir::from_double(value, type.dtype));
    return keep({.op = Op::kConstant, .type = type, .attributes = {bits}});
  }

  NodeId splat(NodeId like, const Dims& shape) {
    const Node& source = at(like);
    return keep(
        {.op = source.op, .type = {source.type.dtype, shape}, .attributes = source.attributes});
  }

  NodeId emit(Node node) {
    if (node.type.size() == 0) return constant(node.type, 0);
    if (std::ranges::any_of(node.operands, [&](NodeId id) { return is_empty(id); })) {
      return without_empty_operands(std::move(node));
    }
    switch (ir::kind(node.op)) {
      case OpKind::kElementwise:
        return elementwise(std::move(node));
      case OpKind::kView:
        return view(std::move(node));
      case OpKind::kReduction:
        if (at(node.operands[0]).type.shape == node.type.shape) return over_one_element(node);
        break;
      case OpKind::kScan:
        if (node.type.shape[ir::axis_of(node)] == 1) return node.operands[0];
        break;
      case OpKind::kSource:
      case OpKind::kScatter:
      case OpKind::kAssembly:
      case OpKind::kPairs:
      case OpKind::kRangeSum:
      case OpKind::kContraction:
      case OpKind::kLibrary:
      case OpKind::kCall:
      case OpKind::kResult:
        break;
    }
    return keep(std::move(node));
  }

  // The node itself is not empty.
  NodeId without_empty_operands(Node node) {
    if (node.op == Op::kUpdate || ir::kind(node.op) == OpKind::kScatter) return node.operands[0];
    if (node.op == Op::kConcat) {
      const auto dropped =
          std::ranges::remove_if(node.operands, [&](NodeId id) { return is_empty(id); });
      node.operands.erase(dropped.begin(), dropped.end());
      return emit(std::move(node));
    }
    if (node.op == Op::kPad) {
      return emit({.op = Op::kBroadcast, .type = node.type, .operands = {node.operands[1]}});
    }
    if (node.op == Op::kMatmul) return constant(node.type, 0);
    if (ir::kind(node.op) == OpKind::kReduction)
      return constant(node.type, over_no_element(node.op));
    return keep(std::move(node));  // its results are all empty, so it is dead
  }

  static double over_no_element(Op op) {
    using enum ir::ReductionOp;
    switch (ir::as_reduction(op)) {
      case kSum:
      case kSumExp:
      case kSumDeviation:
        return 0;
      case kProd:
        return 1;
      case kMean:
      case kMeanDeviation:
        return std::numeric_limits<double>::quiet_NaN();
      case kMax:
      case kMin:
      case kArgMax:
      case kArgMin:
        break;  // the verifier refuses these
    }
    support::unreachable();
  }

  NodeId over_one_element(const Node& node) {
    const NodeId x = node.operands[0];
    // The element's distance from itself is NaN unless the element is finite.
    const auto distance = [&] {
      return emit({.op = Op::kSubtract, .type = node.type, .operands = {x, x}});
    };
    using enum ir::ReductionOp;
    switch (ir::as_reduction(node.op)) {
      case kArgMax:
      case kArgMin:
        return constant(node.type, 0);
      case kSumExp:
        return emit({.op = Op::kExp, .type = node.type, .operands = {distance()}});
      case kSumDeviation:
      case kMeanDeviation:
        return distance();
      case kSum:
      case kMean:
      case kProd:
      case kMax:
      case kMin:
        return x;
    }
    support::unreachable();
  }

  NodeId elementwise(Node node) {
    const bool converts = node.op == Op::kCast || node.op == Op::kBitcast;
    if (converts && at(node.operands[0]).type == node.type) return node.operands[0];

    const Dims* small = shape_before_broadcast(node);
    if (small == nullptr) return keep(std::move(node));
    Node broadcast{.op = Op::kBroadcast, .type = node.type};
    node.type.shape = *small;
    for (NodeId& operand : node.operands) {
      operand = is_splat(at(operand)) ? splat(operand, node.type.shape) : at(operand).operands[0];
    }
    broadcast.operands = {emit(std::move(node))};
    return keep(std::move(broadcast));
  }

  // The one shape that the operands other than splats are broadcast from, if there is one.
  [[nodiscard]] const Dims* shape_before_broadcast(const Node& node) const {
    const Dims* shape = nullptr;
    for (const NodeId id : node.operands) {
      const Node& operand = at(id);
      if (is_splat(operand)) continue;
      if (operand.op != Op::kBroadcast) return nullptr;
      const Dims& from = at(operand.operands[0]).type.shape;
      if (shape != nullptr && *shape != from) return nullptr;
      shape = &from;
    }
    return shape;
  }

  NodeId view(Node node) {
    const NodeId first = node.operands[0];
    const Type& from = at(first).type;
    if (node.operands.size() == 1 && node.op != Op::kGather && is_splat(at(first))) {
      return from == node.type ? first : splat(first, node.type.shape);
    }
    using enum ir::ViewOp;
    switch (ir::as_view(node.op)) {
      case kGather:
      case kPart:
        return keep(std::move(node));
      case kPad:
        return from == node.type ? first : keep(std::move(node));
      case kConcat:
        return from == node.type ? first : concat(std::move(node));
      case kUpdate: {
        const NodeId value = node.operands[1];
        return window_is_whole(node, from, at(value).type) ? value : keep(std::move(node));
      }
      case kReshape:
        return reshape(first, node.type);
      case kBroadcast:
        return broadcast(std::move(node));
      case kPermute:
        return permute(std::move(node));
      case kSlice:
        return window_is_whole(node, from, node.type) ? first : keep(std::move(node));
      case kRoll:
        return from.shape[ir::axis_of(node)] == 1 ? first : keep(std::move(node));
    }
    support::unreachable();
  }

  NodeId reshape(NodeId source, const Type& type) {
    if (at(source).type == type) return source;
    if (at(source).op == Op::kReshape) return reshape(at(source).operands[0], type);
    return keep({.op = Op::kReshape, .type = type, .operands = {source}});
  }

  // The two parts of some pairs, side by side again, are those pairs.
  NodeId concat(Node node) {
    const auto pairs_of = [&](int which) {
      const Node& part = at(ir::behind_reshapes(rewriter_.result(), node.operands[which]));
      return part.op == Op::kPart && ir::which_part(part) == which ? part.operands[0] : ir::kNoNode;
    };
    if (ir::joins_pairs(rewriter_.result(), node) && pairs_of(0) != ir::kNoNode &&
        pairs_of(0) == pairs_of(1))
      return reshape(pairs_of(0), node.type);
    return keep(std::move(node));
  }

  NodeId broadcast(Node node) {
    const Node& source = at(node.operands[0]);
    if (source.type.size() == node.type.size()) return reshape(node.operands[0], node.type);
    if (source.op == Op::kBroadcast || adds_leading_ones(source)) {
      node.operands[0] = source.operands[0];
      return broadcast(std::move(node));
    }
    return keep(std::move(node));
  }

  [[nodiscard]] bool adds_leading_ones(const Node& node) const {
    if (node.op != Op::kReshape) return false;
    const Type& from = at(node.operands[0]).type;
    return from.rank() < node.type.rank() &&
           without_leading_ones(from.shape) == without_leading_ones(node.type.shape);
  }

  NodeId permute(Node node) {
    if (const Node& source = at(node.operands[0]); source.op == Op::kPermute) {
      for (int64_t& axis : node.attributes) axis = ir::permutation(source)[axis];
      node.operands[0] = source.operands[0];
    }
    if (moves_only_unit_axes(node)) return reshape(node.operands[0], node.type);
    return keep(std::move(node));
  }

  const ir::Graph& graph_;
  ir::Rewriter rewriter_;
  NodeId current_ = 0;
};

}  // namespace

ir::Graph simplify(const ir::Graph& graph) { return Simplifier(graph).run(); }

}  // namespace braze::passes
