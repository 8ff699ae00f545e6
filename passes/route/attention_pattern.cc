#include "passes/route/attention_pattern.h"

#include <algorithm>
#include <cmath>

#include "ir/attributes.h"

namespace braze::passes {
namespace {

using ir::NodeId;
using ir::Op;

// A scale, a bias and a mask, with a few to spare.
constexpr int kMostSteps = 6;

class Matcher {
 public:
  Matcher(const ir::Graph& graph, NodeId root) : graph_(graph), root_(root) {}

  std::optional<AttentionPattern> run() && {
    const NodeId scores = softmax_input(graph_[root_].operands[0]);
    if (scores == ir::kNoNode || !match_scores(scores)) return std::nullopt;
    return std::move(pattern_);
  }

 private:
  // Whether the node is a cast that keeps all the precision of the product's dtype.
  [[nodiscard]] bool is_harmless_cast(NodeId id) const {
    const ir::Node& node = graph_[id];
    return node.op == Op::kCast && ir::is_float(graph_[node.operands[0]].type.dtype) &&
           (node.type.dtype == graph_[root_].type.dtype || ir::is_wide_float(node.type.dtype));
  }

  // Takes the node into the pattern, and gives the one beneath any such casts.
  NodeId enter(NodeId id) {
    pattern_.between.push_back(id);
    while (is_harmless_cast(id)) {
      id = graph_[id].operands[0];
      pattern_.between.push_back(id);
    }
    return id;
  }

  // The node with one value for each row, if `id` repeats such a node along the last axis.
  NodeId per_row(NodeId id) {
    const ir::Dims& shape = graph_[id].type.shape;
    const NodeId spread = enter(id);
    if (graph_[spread].op != Op::kBroadcast) return ir::kNoNode;
    const NodeId rows = graph_[spread].operands[0];
    const ir::Type& type = graph_[rows].type;
    const bool fits = type.rank() > 0 && type.shape.back() == 1 &&
                      type.size() * shape.back() == ir::product(shape);
    return fits ? enter_rows(rows) : ir::kNoNode;
  }
  NodeId enter_rows(NodeId id) {
    id = enter(id);
    while (graph_[id].op == Op::kReshape) id = enter(graph_[id].operands[0]);
    return id;
  }

  // Whether `id` reduces the rows of `input`.
  bool reduces(NodeId id, Op op, NodeId input) {
    return id != ir::kNoNode && graph_[id].op == op &&
           ir::reduced_axes(graph_[id]) == ir::Dims{graph_[input].type.rank() - 1} &&
           enter(graph_[id].operands[0]) == input;
  }

  // The e of e / sum(e) or e * (1 / sum(e)).
  NodeId normalized(NodeId id) {
    const ir::Node& node = graph_[enter(id)];
    if (node.op != Op::kDivide && node.op != Op::kMultiply) return ir::kNoNode;
    const bool swapped = node.op == Op::kMultiply && graph_[node.operands[0]].op == Op::kBroadcast;
    const NodeId e = enter(node.operands[swapped ? 1 : 0]);
    NodeId sum = per_row(node.operands[swapped ? 0 : 1]);
    if (node.op == Op::kMultiply) {
      if (sum == ir::kNoNode || graph_[sum].op != Op::kDivide ||
          read_number(graph_, graph_[sum].operands[0], pattern_.guards) != 1) {
        return ir::kNoNode;
      }
      sum = enter_rows(graph_[sum].operands[1]);
    }
    return reduces(sum, Op::kSum, e) ? e : ir::kNoNode;
  }

  NodeId softmax_input(NodeId id) {
    const NodeId e = normalized(id);
    if (e == ir::kNoNode || graph_[e].op != Op::kExp) return ir::kNoNode;
    const ir::Node& shifted = graph_[enter(graph_[e].operands[0])];
    if (shifted.op != Op::kSubtract) return ir::kNoNode;
    const NodeId x = enter(shifted.operands[0]);
    return reduces(per_row(shifted.operands[1]), Op::kMax, x) ? x : ir::kNoNode;
  }

  // Whether a few elementwise steps lead from `id` to a product.
  [[nodiscard]] bool leads_to_product(NodeId id, int steps = kMostSteps) const {
    const ir::Node& node = graph_[id];
    if (node.op == Op::kMatmul) return true;
    return steps > 0 && ir::kind(node.op) == ir::OpKind::kElementwise &&
           std::ranges::any_of(
               node.operands, [&](NodeId operand) { return leads_to_product(operand, steps - 1); });
  }

  // Walks from the softmax's input back to the product: masks and a bias first, then the scale.
  bool match_scores(NodeId id) {
    if (!leads_to_product(id)) return false;
    for (int step = 0; step < kMostSteps && id != ir::kNoNode; ++step) {
      id = enter(id);
      if (graph_[id].op == Op::kMatmul) {
        pattern_.scores = id;
        return true;
      }
      id = graph_[id].op == Op::kSelect ? undo_mask(id)
           : graph_[id].op == Op::kAdd  ? undo_bias(id)
                                        : undo_scale(id);
    }
    pattern_.obstacle =
        "Attention is not fused: the fused form takes a positive scale, then one bias or mask of "
        "minus infinity and a causal mask, and nothing else between the product and the softmax.";
    return true;
  }

  [[nodiscard]] bool has_bias() const { return pattern_.mask || pattern_.bias != ir::kNoNode; }

  // Each gives the scores before the step, or no node if the step has no fused form.
  NodeId undo_mask(NodeId id) {
    const std::optional<Mask> mask = match_mask(graph_, id, pattern_.guards);
    if (!mask || !pattern_.scale.is_one()) return ir::kNoNode;
    // A finite fill hides a score only beside others that a bias or mask has not pushed as low.
    if (pattern_.bias != ir::kNoNode && !std::isinf(mask->fill)) return ir::kNoNode;
    if (is_causal(graph_, *mask, pattern_.guards)) {
      pattern_.causal = true;
      finite_fill_ |= !std::isinf(mask->fill);
    } else if (!has_bias() && !finite_fill_ && std::isinf(mask->fill)) {
      pattern_.mask = mask;
    } else {
      return ir::kNoNode;
    }
    return mask->kept;
  }

  NodeId undo_bias(NodeId id) {
    const ir::Node& node = graph_[id];
    const int side = leads_to_product(node.operands[0]) ? 0 : 1;
    const NodeId term = node.operands[1 - side];
    if (!pattern_.scale.is_one()) return ir::kNoNode;
    if (!has_bias() && is_causal_bias(graph_, term, pattern_.guards)) {
      pattern_.causal = finite_fill_ = true;
    } else if (!has_bias() && !finite_fill_) {
      pattern_.bias = term;
    } else {
      return ir::kNoNode;
    }
    return node.operands[side];
  }

  // The fused form may take the maximum before it scales, so the scale has to be positive.
  NodeId undo_scale(NodeId id) {
    const std::optional<Scaling> scaling =
        match_scaling(graph_, id, pattern_.scale, pattern_.guards);
    if (!scaling || scaling->factor.coefficient < 0) return ir::kNoNode;
    const ir::Factor& factor = scaling->factor;
    if (factor.slot != ir::kNoSlot) {
      const ir::Bits sign = ir::Bits{1} << (8 * ir::byte_size(factor.dtype) - 1);
      const bool positive = (graph_.scalars[factor.slot] & sign) == 0;
      pattern_.guards.push_back(
          {.slot = static_cast<int>(factor.slot), .bits = 0, .equal = positive, .mask = sign});
      if (!positive) return ir::kNoNode;
    }
    pattern_.scale = factor;
    return scaling->operand;
  }

  const ir::Graph& graph_;
  NodeId root_;
  AttentionPattern pattern_;
  bool finite_fill_ = false;  // the causal mask may fill with a number other than minus infinity
};

}  // namespace

std::optional<AttentionPattern> match_attention(const ir::Graph& graph, NodeId id) {
  return Matcher(graph, id).run();
}

}  // namespace braze::passes
