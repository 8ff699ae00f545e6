#include "passes/route/logits.h"

#include <cmath>

#include "passes/route/masks.h"
#include "passes/route/tile_table.h"

namespace braze::passes {
namespace {

using ir::DType;
using ir::NodeId;
using ir::Op;

class LogitSplitter {
 public:
  // A finite fill hides a score only beside others that nothing else has pushed as low.
  LogitSplitter(Replacement& out, absl::Span<const NodeId> chain, bool takes_finite_fills)
      : out_(out),
        chain_(chain),
        takes_finite_fills_(takes_finite_fills),
        logits_{.scores = chain[0]} {}

  // Nothing if it has taken a finite fill that it should not have.
  std::optional<Logits> run() && {
    NodeId id = chain_.back();
    for (NodeId before = id; before != ir::kNoNode;
         before = bias_ == ir::kNoNode ? undo(id) : ir::kNoNode)
      id = before;
    logits_.rest =
        widen_chain(out_, chain_.first(std::ranges::find(chain_, id) - chain_.begin() + 1),
                    {{logits_.scores, logits_.scores}}, guards_);
    if (bias_ != ir::kNoNode)
      logits_.rest =
          out_.elementwise(Op::kAdd, {logits_.rest, flat(out_.cast(bias_, DType::kF32))});
    if (has_finite_fill_ && !logits_.is_plain()) return std::nullopt;
    out_.guard(guards_);
    return logits_;
  }

 private:
  [[nodiscard]] const ir::Graph& graph() const { return out_.graph(); }
  [[nodiscard]] bool is_in_chain(NodeId id) const { return std::ranges::binary_search(chain_, id); }
  // Under a reshape that makes others, a triangle is not the scores' triangle.
  [[nodiscard]] bool has_matrices_of_scores(NodeId id) const {
    const ir::Dims& shape = graph()[id].type.shape;
    return shape.size() >= 2 && absl::MakeConstSpan(shape).last(2) ==
                                    absl::MakeConstSpan(graph()[logits_.scores].type.shape).last(2);
  }
  NodeId flat(NodeId id) { return out_.reshape(id, out_.type(logits_.scores).shape); }

  // Each gives the value before the step, or no node if the step has to stay.
  NodeId undo(NodeId id) {
    const ir::Node node = graph()[id];
    if (ir::is_float8(node.type.dtype)) return ir::kNoNode;  // such a rounding is meant
    if (node.op == Op::kReshape ||
        (node.op == Op::kCast && ir::is_float(out_.type(node.operands[0]).dtype)))
      return node.operands[0];
    if (node.op == Op::kSelect) return undo_mask(id);
    if (node.op == Op::kAdd) return undo_causal_bias(node);
    const std::optional<Scaling> scaling =
        match_positive_scaling(graph(), id, logits_.scale, guards_);
    if (!scaling) return ir::kNoNode;
    logits_.scale = scaling->factor;
    return scaling->operand;
  }

  NodeId undo_mask(NodeId id) {
    const std::optional<Mask> mask = match_mask(graph(), id, guards_);
    if (!mask || is_in_chain(mask->condition)) return ir::kNoNode;
    const bool is_finite = !std::isinf(mask->fill);
    if (is_finite && !may_take_finite_fill()) return ir::kNoNode;
    if (has_matrices_of_scores(id) && is_causal(graph(), *mask, guards_)) {
      logits_.is_causal = true;
      has_finite_fill_ |= is_finite;
    } else if (is_finite) {
      return ir::kNoNode;
    } else {
      const NodeId kept = flat(
          mask->keeps_where_true ? mask->condition : out_.elementwise(Op::kNot, {mask->condition}));
      logits_.mask =
          logits_.mask == ir::kNoNode ? kept : out_.elementwise(Op::kAnd, {logits_.mask, kept});
    }
    return mask->kept;
  }

  [[nodiscard]] bool may_take_finite_fill() const {
    return takes_finite_fills_ && logits_.scale.is_one();
  }

  NodeId undo_causal_bias(const ir::Node& sum) {
    const int side = is_in_chain(sum.operands[0]) ? 0 : 1;
    const NodeId term = sum.operands[1 - side];
    if (is_in_chain(term) || !has_matrices_of_scores(term)) return ir::kNoNode;
    if (may_take_finite_fill() && is_causal_bias(graph(), term, guards_)) {
      has_finite_fill_ = true;
    } else if (bias_ = without_causal_mask(term); bias_ == ir::kNoNode) {
      return ir::kNoNode;
    }
    logits_.is_causal = true;
    return sum.operands[side];
  }

  // The bias of where(causal, bias, -infinity), through the same views and casts.
  NodeId without_causal_mask(NodeId id) {
    ir::Node node = graph()[id];
    if (keeps_matrices(graph(), id)) {
      node.operands[0] = without_causal_mask(node.operands[0]);
      return node.operands[0] == ir::kNoNode ? ir::kNoNode : out_.add(std::move(node));
    }
    const std::optional<Mask> mask = match_mask(graph(), id, guards_);
    return mask && std::isinf(mask->fill) && is_causal(graph(), *mask, guards_) ? mask->kept
                                                                                : ir::kNoNode;
  }

  Replacement& out_;
  absl::Span<const NodeId> chain_;
  bool takes_finite_fills_;
  bool has_finite_fill_ = false;
  Logits logits_;
  NodeId bias_ = ir::kNoNode;  // what is left of one that held the causal mask
  Guards guards_;
};

}  // namespace

NodeId widen_chain(Replacement& out, absl::Span<const NodeId> chain,
                   absl::flat_hash_map<NodeId, NodeId> wide, Guards& guards) {
  const ir::Dims shape = out.type(wide.begin()->second).shape;
  const auto in_f32 = [&](NodeId value) {
    return ir::is_half(out.type(value).dtype) ? out.cast(value, DType::kF32) : value;
  };
  for (const NodeId id : chain) {
    if (wide.contains(id)) continue;
    ir::Node node = out.graph()[id];
    const bool takes_bits = node.op == Op::kBitcast || node.op == Op::kCustom;
    const std::optional<Scaling> scaling =
        node.op == Op::kDivide ? match_scaling(out.graph(), id, {}, guards) : std::nullopt;
    for (NodeId& operand : node.operands) {
      const DType dtype = out.type(operand).dtype;
      operand = wide.contains(operand) ? wide[operand] : in_f32(out.reshape(operand, shape));
      if (takes_bits) operand = out.cast(operand, dtype);
    }
    node.type = {ir::is_half(node.type.dtype) && !takes_bits ? DType::kF32 : node.type.dtype,
                 shape};
    if (scaling && node.type.dtype == DType::kF32) {
      node.op = Op::kMultiply;
      node.operands[1] = out.broadcast(value_of(out, scaling->factor), shape);
    }
    const bool does_nothing = (node.op == Op::kReshape || node.op == Op::kCast) &&
                              out.type(node.operands[0]) == node.type;
    const NodeId widened = does_nothing ? node.operands[0] : in_f32(out.add(std::move(node)));
    wide[id] = widened;
  }
  return out.cast(wide[chain.back()], DType::kF32);
}

NodeId whole_mask(Replacement& out, const Logits& logits) {
  if (!logits.is_causal) return logits.mask;
  const ir::Dims scores = out.type(logits.scores).shape;
  const ir::Dims matrix(scores.end() - 2, scores.end());
  const NodeId is_earlier = out.broadcast(
      out.elementwise(Op::kLessEqual, {positions(out, matrix, 1), positions(out, matrix, 2)}),
      scores);
  return logits.mask == ir::kNoNode ? is_earlier
                                    : out.elementwise(Op::kAnd, {logits.mask, is_earlier});
}

Logits split_logits(Replacement& out, absl::Span<const NodeId> chain) {
  const std::optional<Logits> logits = LogitSplitter(out, chain, /*takes_finite_fills=*/true).run();
  return logits ? *logits : *LogitSplitter(out, chain, /*takes_finite_fills=*/false).run();
}

NodeId value_of(Replacement& out, const ir::Factor& factor) {
  const NodeId coefficient = out.constant(factor.coefficient, {DType::kF32});
  if (factor.slot == ir::kNoSlot) return coefficient;
  const NodeId scalar =
      out.cast(out.add({Op::kScalar, {factor.dtype}, {}, {factor.slot}}), DType::kF32);
  if (!factor.divides && factor.coefficient == 1) return scalar;
  return out.elementwise(factor.divides ? Op::kDivide : Op::kMultiply, {coefficient, scalar});
}

}  // namespace braze::passes
