#include "passes/route/softmax_state.h"

#include "absl/container/btree_set.h"
#include "ir/attributes.h"
#include "ir/views.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::DType;
using ir::NodeId;
using ir::Op;

constexpr size_t kMostStepsToProduct = 256;
constexpr int kDeepestFactor = 10;

// The node once more, with `scores` for the kScores that it depends on.
NodeId with_scores(Replacement& out, NodeId id, NodeId placeholder, NodeId scores) {
  absl::flat_hash_map<NodeId, NodeId> copies = {{placeholder, scores}};
  for (NodeId step = placeholder + 1; step <= id; ++step) {
    ir::Node node = out.graph()[step];
    for (NodeId& operand : node.operands) {
      if (copies.contains(operand)) operand = copies[operand];
    }
    if (node.operands != out.graph()[step].operands) copies[step] = out.add(std::move(node));
  }
  return copies[id];
}

bool is_same_along_rows(const ir::Graph& graph, NodeId id) {
  return deepest_view(graph, id).layout.strides.back() == 0;
}

}  // namespace

RecomputedSoftmax recompute_softmax(Replacement& out, const AttentionOperands& operands,
                                    const Logits& logits, NodeId has_key, NodeId result) {
  const NodeId fused = ir::behind_reshapes(out.graph(), result);
  const ir::Type type = out.type(logits.scores);
  const auto state = [&](ir::SoftmaxState which) {
    const ir::Type rows = out.type(out.graph()[fused].operands[ir::FusedAttention::kSinks]);
    ir::Dims shape = type.shape;
    shape.back() = 1;
    return out.reshape(out.add({Op::kSoftmaxState, rows, {fused}, {static_cast<int64_t>(which)}}),
                       shape);
  };
  const NodeId greatest = out.broadcast(state(ir::SoftmaxState::kGreatest), type.shape);
  const NodeId total = state(ir::SoftmaxState::kTotal);
  const NodeId scores = out.add({Op::kMatmul,
                                 type,
                                 {out.cast(operands.queries, DType::kF32),
                                  out.cast(out.transpose(operands.keys), DType::kF32)}});
  const NodeId shifted = out.elementwise(
      Op::kSubtract, {with_scores(out, logits.rest, logits.scores, scores), greatest});
  const NodeId scale = out.broadcast(value_of(out, logits.scale), type.shape);
  NodeId exponentials =
      out.elementwise(Op::kExp, {out.elementwise(Op::kMultiply, {shifted, scale})});
  if (const NodeId mask = has_key == ir::kNoNode ? whole_mask(out, logits) : has_key;
      mask != ir::kNoNode) {
    exponentials = out.elementwise(Op::kSelect, {mask, exponentials, out.constant(0, type)});
  }
  return {scores, exponentials, total};
}

bool SharedSoftmaxes::feeds_other_product(const AttentionPattern& pattern, NodeId root) const {
  std::vector<NodeId> reached = pattern.between;
  for (size_t next = 0; next < reached.size() && next < kMostStepsToProduct; ++next) {
    for (const NodeId reader : readers_.of(reached[next])) {
      if (reader == root || reader == graph_.size() || std::ranges::count(reached, reader) > 0)
        continue;
      const Op op = graph_[reader].op;
      if (op == Op::kMatmul) return true;
      if (kind(op) == ir::OpKind::kElementwise || op == Op::kReshape || op == Op::kPermute)
        reached.push_back(reader);
    }
  }
  return false;
}

void SharedSoftmaxes::add(const AttentionPattern& pattern, NodeId root,
                          const RecomputedSoftmax& softmax, NodeId result) {
  shared_[pattern.exponentials] = {graph_[pattern.product].operands[1], softmax.total, result};
  absl::btree_set<NodeId> pending = {pattern.scores};
  while (!pending.empty() && *pending.begin() < root) {
    const NodeId id = pending.extract(pending.begin()).value();
    pending.insert(readers_.of(id).begin(), readers_.of(id).end());
    Replacement out(rewriter_, id);
    const auto take = [&](NodeId value) {
      const auto& [dtype, shape] = graph_[id].type;
      rewriter_.replace(id, out.reshape(out.cast(value, dtype), shape));
    };
    if (id == pattern.scores) {
      take(softmax.scores);
    } else if (id == pattern.exponentials) {
      take(softmax.exponentials);
    } else if (id == pattern.total) {
      take(softmax.total);
    } else {
      rewriter_.copy(id);
      shorten_sum(id);
    }
  }
}

bool SharedSoftmaxes::find_factors(NodeId id, int64_t keys, int depth, Factors& factors) const {
  const ir::Node& node = graph_[id];
  if (depth > kDeepestFactor || node.type.rank() == 0 || node.type.shape.back() != keys ||
      ir::arithmetic_type(node.type.dtype) != DType::kF32 || ir::is_float8(node.type.dtype)) {
    return false;
  }
  const auto has_factors = [&](int operand) {
    return find_factors(node.operands[operand], keys, depth + 1, factors);
  };
  if (shared_.contains(id) || node.op == Op::kMatmul) {
    (node.op == Op::kMatmul ? factors.products : factors.exponentials).push_back(id);
    return true;
  }
  if (is_same_along_rows(graph_, id)) {
    factors.of_rows.emplace_back(Op::kMultiply, id);
    return true;
  }
  if (node.op == Op::kDivide) {
    factors.of_rows.emplace_back(Op::kDivide, node.operands[1]);
    return is_same_along_rows(graph_, node.operands[1]) && has_factors(0);
  }
  if (node.op == Op::kMultiply) return has_factors(0) && has_factors(1);
  factors.is_negated ^= node.op == Op::kNegate;
  return (node.op == Op::kNegate || node.op == Op::kCast || node.op == Op::kReshape) &&
         has_factors(0);
}

void SharedSoftmaxes::shorten_sum(NodeId id) {
  const ir::Node& sum = graph_[id];
  if (shared_.empty() || sum.op != Op::kSum) return;
  const ir::Type& terms = graph_[sum.operands[0]].type;
  Factors factors;
  if (ir::reduced_axes(sum) != ir::Dims{terms.rank() - 1} ||
      !find_factors(sum.operands[0], terms.shape.back(), 0, factors) ||
      factors.exponentials.size() != 1 || factors.products.size() != 1) {
    return;
  }
  const Shared& shared = shared_[factors.exponentials[0]];
  const ir::Node product = rewriter_.translate(factors.products[0]);
  Replacement out(rewriter_, id);
  if (!are_one_view(out.graph(), out.transpose(product.operands[1]), rewriter_[shared.values]))
    return;
  const auto per_row = [&](NodeId value) {
    return out.reshape(out.cast(value, DType::kF32), sum.type.shape);
  };
  const NodeId g = out.cast(product.operands[0], DType::kF32);
  ir::Type rows = out.type(g);
  const NodeId result = out.reshape(out.cast(shared.result, DType::kF32), rows.shape);
  rows.shape.back() = 1;
  NodeId total = per_row(
      out.add({Op::kSum, rows, {out.elementwise(Op::kMultiply, {g, result})}, {rows.rank() - 1}}));
  total = out.elementwise(Op::kMultiply, {total, per_row(shared.total)});
  for (const auto& [op, factor] : factors.of_rows) {
    ir::Type first = graph_[factor].type;
    first.shape.back() = 1;
    const NodeId value =
        out.add({Op::kSlice, first, {rewriter_[factor]}, ir::leading_window(first.rank())});
    total = out.elementwise(op, {total, per_row(value)});
  }
  if (factors.is_negated) total = out.elementwise(Op::kNegate, {total});
  rewriter_.replace(id, out.cast(total, sum.type.dtype));
}

}  // namespace braze::passes
