#include "codegen/matrix/terms.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "ir/contraction.h"

namespace braze::codegen {

using ir::ScoreProduct;

namespace {

// After any other operation, such as a logarithm, it would show that a tiny weight has become 0.
constexpr std::array kKeepTinyValuesTiny = {Op::kAdd,    Op::kSubtract, Op::kMultiply,
                                            Op::kDivide, Op::kNegate,   Op::kCast,
                                            Op::kSelect, Op::kReshape};

}  // namespace

Terms::Terms(MatrixBlock& block, Exp exp_of_product)
    : block_(block),
      graph_(block.context.graph),
      exp_of_product_(std::move(exp_of_product)),
      widest_(&graph_[std::ranges::max(block.contractions, {},
                                       [&](NodeId id) { return graph_[id].operands.size(); })]) {
  absl::flat_hash_set<NodeId> of_scores;
  absl::flat_hash_set<NodeId> of_exponentials;
  for (const NodeId id : ir::computed_nodes(graph_, block.context.group)) {
    const ir::Node& node = graph_[id];
    const auto follows = [&](const absl::flat_hash_set<NodeId>& nodes) {
      return (kind(node.op) == ir::OpKind::kElementwise || node.op == Op::kReshape) &&
             std::ranges::any_of(node.operands, [&](NodeId x) { return nodes.contains(x); });
    };
    if (follows(of_scores) || node.op == Op::kScores) of_scores.insert(id);
    if (follows(of_exponentials)) {
      const bool is_divisor = node.op == Op::kDivide && of_exponentials.contains(node.operands[1]);
      if (is_divisor || std::ranges::count(kKeepTinyValuesTiny, node.op) == 0) {
        exponentials_.clear();
        return;
      }
      of_exponentials.insert(id);
    } else if (follows(of_scores) && node.op == Op::kExp &&
               graph_[node.operands[0]].op == Op::kMultiply) {
      exponentials_.push_back(id);
      of_exponentials.insert(id);
    }
  }
}

// Of a node that has an element for each score.
Expr Terms::value(NodeId id, ir::Coordinates at, Value may_load) {
  if (ScoreProduct::of(*widest_).is_transposed) std::swap(at[1], at[2]);
  const ir::Dims& shape = graph_[widest_->operands[ScoreProduct::kTerms]].type.shape;
  return {block_.b,
          block_.values.at(id, ir::reshape(block_.context.pool, at, shape, graph_[id].type.shape),
                           may_load)};
}

Exprs Terms::at(const ir::Coordinates& at, const Exprs& scores, Value may_load) {
  absl::flat_hash_map<NodeId, Value> given;
  block_.values.take_from([&](NodeId id, const ir::Coordinates& /*at*/, Value /*mask*/) {
    if (graph_[id].op == Op::kScores) return scores[graph_[id].attributes[0]].value();
    const auto found = given.find(id);
    return found == given.end() ? kNoValue : found->second;
  });
  for (const NodeId id : exponentials_) {
    const auto& factors = graph_[graph_[id].operands[0]].operands;
    const Expr a = value(factors[0], at, may_load);
    const Value result = exp_of_product_(a, value(factors[1], at, may_load)).value();
    given[id] = result;
  }
  Exprs terms;
  for (const NodeId id : block_.contractions)
    terms.push_back(value(graph_[id].operands[ScoreProduct::kTerms], at, may_load));
  block_.values.take_from({});
  return terms;
}

Expr Terms::is_seen(const ir::Coordinates& at, Value may_load) {
  return value(widest_->operands[ScoreProduct::kMask], at, may_load);
}

}  // namespace braze::codegen
