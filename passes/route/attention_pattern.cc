#include "passes/route/attention_pattern.h"

#include <algorithm>
#include <cmath>

#include "ir/attributes.h"

namespace braze::passes {
namespace {

using ir::NodeId;
using ir::Op;

// Of the nodes that the search for the scores visits. A mask or a bias may have many.
constexpr size_t kMostLogitNodes = 256;

class Matcher {
 public:
  Matcher(const ir::Graph& graph, NodeId root) : graph_(graph), root_(root) {}

  std::optional<AttentionPattern> run() && {
    const NodeId e = graph_[root_].op == Op::kMatmul ? weights_of_product()
                                                     : normalized(root_, /*after_product=*/true);
    NodeId logits = softmax_input(e);
    if (logits != ir::kNoNode && first_kept_) logits = without_sinks(logits);
    if (logits == ir::kNoNode || !find_scores(logits)) return std::nullopt;
    std::erase(pattern_.between, root_);
    return std::move(pattern_);
  }

 private:
  NodeId weights_of_product() {
    pattern_.product = root_;
    NodeId weights = enter(graph_[root_].operands[0]);
    if (drops_one_column(graph_[weights])) weights = graph_[weights].operands[0];
    return normalized(weights, /*after_product=*/false);
  }

  bool drops_one_column(const ir::Node& node) {
    if (node.op != Op::kSlice) return false;
    ir::Dims wider = node.type.shape;
    ++wider.back();
    if (wider != graph_[node.operands[0]].type.shape) return false;
    for (int axis = 0; axis < node.type.rank(); ++axis) {
      if (ir::window_axis(node, axis).step != 1) return false;
    }
    const auto slot = static_cast<int>(ir::window_axis(node, node.type.rank() - 1).slot);
    if (slot != ir::kNoSlot)
      pattern_.guards.push_back({.slot = slot, .bits = graph_.scalars[slot]});
    first_kept_ = slot == ir::kNoSlot ? 0 : graph_.scalars[slot];
    return true;
  }

  // The piece of a concat that is left when the weights lose their column.
  NodeId without_sinks(NodeId id) {
    const ir::Node& joined = graph_[id];
    if (joined.op != Op::kConcat || joined.operands.size() != 2) return ir::kNoNode;
    pattern_.sinks = joined.operands[1 - *first_kept_];
    const ir::Type& sinks = graph_[pattern_.sinks].type;
    const bool is_column = sinks.shape.back() == 1 && joined.type.shape.back() > 1;
    return is_column ? joined.operands[*first_kept_] : ir::kNoNode;
  }

  // Whether the node is a cast that keeps all the precision of the product's dtype.
  [[nodiscard]] bool is_harmless_cast(NodeId id) const {
    const ir::Node& node = graph_[id];
    return node.op == Op::kCast && ir::is_float(graph_[node.operands[0]].type.dtype) &&
           (node.type.dtype ==
                graph_[pattern_.product == ir::kNoNode ? root_ : pattern_.product].type.dtype ||
            ir::is_wide_float(node.type.dtype));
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

  // The e of e / sum(e) or e * (1 / sum(e)), or of the same with matmul(e, values) for the first e.
  NodeId normalized(NodeId id, bool after_product) {
    const ir::Node& node = graph_[after_product ? id : enter(id)];
    if (node.op != Op::kDivide && node.op != Op::kMultiply) return ir::kNoNode;
    const bool swapped = node.op == Op::kMultiply && graph_[node.operands[0]].op == Op::kBroadcast;
    NodeId e = enter(node.operands[swapped ? 1 : 0]);
    if (after_product) {
      if (graph_[e].op != Op::kMatmul) return ir::kNoNode;
      pattern_.product = e;
      e = enter(graph_[e].operands[0]);
    }
    NodeId sum = per_row(node.operands[swapped ? 0 : 1]);
    if (node.op == Op::kMultiply) {
      if (sum == ir::kNoNode || graph_[sum].op != Op::kDivide ||
          read_number(graph_, graph_[sum].operands[0], pattern_.guards) != 1) {
        return ir::kNoNode;
      }
      sum = enter_rows(graph_[sum].operands[1]);
    }
    pattern_.exponentials = e;
    pattern_.total = sum;
    return reduces(sum, Op::kSum, e) ? e : ir::kNoNode;
  }

  NodeId softmax_input(NodeId e) {
    if (e == ir::kNoNode || graph_[e].op != Op::kExp) return ir::kNoNode;
    const NodeId x = before_shift(enter(graph_[e].operands[0]));
    if (x == ir::kNoNode) return x;
    // Some subtract the maximum, and then call a softmax.
    const size_t entered = pattern_.between.size();
    if (const NodeId earlier = before_shift(x); earlier != ir::kNoNode) return earlier;
    pattern_.between.resize(entered);
    return x;
  }

  // The x of x - max(x).
  NodeId before_shift(NodeId id) {
    const ir::Node& shifted = graph_[id];
    if (shifted.op != Op::kSubtract) return ir::kNoNode;
    const NodeId x = enter(shifted.operands[0]);
    return reduces(per_row(shifted.operands[1]), Op::kMax, x) ? x : ir::kNoNode;
  }

  // Of the products that the logits are made from, the scores are the one with the longest depth.
  bool find_scores(NodeId logits) {
    const auto matrix = [&](NodeId id) {
      return absl::MakeConstSpan(graph_[id].type.shape).last(2);
    };
    const auto depth = [&](NodeId id) {
      return id == ir::kNoNode ? 0 : graph_[graph_[id].operands[0]].type.shape.back();
    };
    std::vector<NodeId> reached = {logits};
    for (size_t next = 0; next < reached.size() && next < kMostLogitNodes; ++next) {
      const NodeId id = reached[next];
      const ir::Node& node = graph_[id];
      if (node.op == Op::kMatmul && matrix(id) == matrix(logits) &&
          depth(id) > depth(pattern_.scores))
        pattern_.scores = id;
      if (kind(node.op) != ir::OpKind::kElementwise && node.op != Op::kReshape) continue;
      for (const NodeId operand : node.operands) {
        if (std::ranges::count(reached, operand) == 0) reached.push_back(operand);
      }
    }
    if (pattern_.scores == ir::kNoNode) return false;
    std::ranges::sort(reached);
    std::vector<NodeId>& chain = pattern_.logits;
    for (const NodeId id : reached) {
      const ir::Node& node = graph_[id];
      const bool follows = (kind(node.op) == ir::OpKind::kElementwise || node.op == Op::kReshape) &&
                           std::ranges::any_of(node.operands, [&](NodeId operand) {
                             return std::ranges::binary_search(chain, operand);
                           });
      if (follows || id == pattern_.scores) chain.push_back(id);
    }
    pattern_.between.insert(pattern_.between.end(), chain.begin(), chain.end());
    return chain.back() == logits;
  }

  const ir::Graph& graph_;
  NodeId root_;
  std::optional<ir::Bits> first_kept_;  // 0 or 1, of weights that lose a column
  AttentionPattern pattern_;
};

}  // namespace

std::optional<AttentionPattern> match_attention(const ir::Graph& graph, NodeId id) {
  const Op op = graph[id].op;
  if (op != Op::kMatmul && op != Op::kDivide && op != Op::kMultiply) return std::nullopt;
  return Matcher(graph, id).run();
}

}  // namespace braze::passes
