#include "passes/route/attention.h"

#include <limits>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "ir/function.h"
#include "ir/matrix.h"
#include "passes/route/attention_pattern.h"
#include "passes/route/cuda/attention.h"
#include "passes/route/generated_attention.h"
#include "passes/route/softmax_state.h"

namespace braze::passes {
namespace {

using ir::DType;
using ir::NodeId;
using ir::Op;
using Masking = ir::FusedAttention::Masking;

// Whether the arguments are matrices that the mask does not enlarge, and the scores are f32.
bool is_ordinary_call(const ir::Graph& graph, const ir::Node& call, bool gives_weights) {
  const auto type = [&](size_t i) -> const ir::Type& { return graph[call.operands[i]].type; };
  const auto rows = [](const ir::Type& of) { return of.shape[of.rank() - 2]; };
  if (call.operands.size() < 4 || call.type.size() == 0 || type(3) != ir::Type{DType::kF32})
    return false;
  for (size_t i = 0; i < 3; ++i) {
    if (type(i).rank() < 2 || type(i).size() == 0) return false;
  }
  return rows(type(0)) == rows(call.type) && rows(type(1)) == rows(type(2)) &&
         (gives_weights ? call.type.dtype == DType::kF32 && call.type.shape.back() == rows(type(1))
                        : call.type.dtype == type(0).dtype) &&
         (call.operands.size() == 4 || type(4).dtype != DType::kF64);
}

NodeId fuse(Replacement& out, const AttentionOperands& operands, const Logits& logits,
            Masking masking, NodeId has_key, bool needs_state, const Machine& machine) {
  const bool may_call =
      !needs_state && logits.is_plain() && (!logits.is_causal || masking == Masking::kScores);
  const NodeId call =
      may_call ? call_attention_library(out, operands, logits, machine) : ir::kNoNode;
  return call != ir::kNoNode
             ? call
             : generate_attention(out, operands, logits, masking, has_key, machine.target);
}

bool gives_weights(const ir::Graph& graph, const ir::Node& call) {
  const std::string& name = ir::callee(graph, call).name;
  return name == ir::kWeightsCall || name == ir::kCausalWeightsCall;
}

// No node if it has to be inlined. A call for the weights repeats the attention itself, and the two
// then merge as any equal nodes do.
NodeId fuse_call(Replacement& out, const ir::Node& call, bool needs_state, const Machine& machine) {
  const std::string& name = ir::callee(out.graph(), call).name;
  const bool is_causal = name == ir::kCausalAttentionCall || name == ir::kCausalWeightsCall;
  const bool is_for_weights = gives_weights(out.graph(), call);
  if (!is_ordinary_call(out.graph(), call, is_for_weights)) return ir::kNoNode;
  const auto with_matrix = [&](int64_t rows, int64_t columns) {
    return ir::with_matrix(call.type.shape, rows, columns);
  };
  const auto spread = [&](int number) {
    const ir::Dims shape = out.type(call.operands[number]).shape;
    return out.broadcast(call.operands[number], with_matrix(shape[shape.size() - 2], shape.back()));
  };
  const AttentionOperands operands{spread(0), spread(1), spread(2)};
  if (!obstacle_to_generating(out.graph(), operands, machine.target).empty()) return ir::kNoNode;
  const size_t rows = call.type.rank() - 2;
  const ir::Dims shape = with_matrix(call.type.shape[rows], out.type(operands.keys).shape[rows]);
  if (is_causal && !needs_state && call.type.shape.back() > ir::kPanelHalves &&
      std::min(shape[rows], shape.back()) > machine.target.tuning->matrices.max_guarded_keys &&
      has_attention_library(machine)) {
    return ir::kNoNode;
  }
  std::vector<NodeId> chain = {out.add({Op::kScores, {DType::kF32, shape}, {}, {0}})};
  chain.push_back(
      out.elementwise(Op::kMultiply, {chain.back(), out.broadcast(call.operands[3], shape)}));
  const NodeId mask = call.operands.size() > 4 ? call.operands[4] : ir::kNoNode;
  const bool is_added = mask != ir::kNoNode && out.type(mask).dtype != DType::kBool;
  const double hidden = -std::numeric_limits<double>::infinity();
  NodeId has_key = ir::kNoNode;
  if (is_added) {
    chain.push_back(out.elementwise(
        Op::kAdd, {chain.back(), out.broadcast(out.cast(mask, DType::kF32), shape)}));
    has_key = out.broadcast(
        out.elementwise(Op::kNotEqual, {mask, out.constant(hidden, out.type(mask))}), shape);
  } else if (mask != ir::kNoNode) {
    chain.push_back(out.elementwise(Op::kSelect, {out.broadcast(mask, shape), chain.back(),
                                                  out.constant(hidden, {DType::kF32, shape})}));
  }
  Logits logits = split_logits(out, chain);
  logits.is_causal |= is_causal;
  const NodeId result =
      fuse(out, operands, logits, is_added ? Masking::kScores : Masking::kValuesToo, has_key,
           needs_state, machine);
  if (!is_for_weights) return result;
  const RecomputedSoftmax softmax = recompute_softmax(out, operands, logits, has_key, result);
  return out.elementwise(Op::kDivide, {softmax.exponentials, out.broadcast(softmax.total, shape)});
}

// The reason why it stays as it is written, or nothing.
std::string_view fuse_pattern(const ir::Graph& graph, const Readers& readers, NodeId id,
                              const AttentionPattern& pattern, ir::Rewriter& rewriter,
                              SharedSoftmaxes& shared, const Machine& machine) {
  Replacement out(rewriter, id);
  ir::Node scores = rewriter.translate(pattern.scores);
  if (half_of_operands(out.graph(), scores) && !ir::is_half(scores.type.dtype)) {
    for (NodeId& operand : scores.operands) operand = out.before_widening(operand);
  }
  NodeId values = rewriter[graph[pattern.product].operands[1]];
  const ir::Dims matrix = out.type(values).shape;
  values = out.reshape(
      values, ir::with_matrix(scores.type.shape, matrix[matrix.size() - 2], matrix.back()));
  const AttentionOperands operands{scores.operands[0], out.transpose(scores.operands[1]), values};
  if (const std::string_view obstacle =
          obstacle_to_generating(out.graph(), operands, machine.target);
      !obstacle.empty())
    return obstacle;
  if (std::ranges::any_of(pattern.between,
                          [&](NodeId node) { return graph[node].type.dtype == DType::kF64; }))
    return "Attention is not fused: its scores are in f64.";
  const bool is_shared = !readers.only_feed(pattern.between, id);
  if (is_shared && (pattern.sinks != ir::kNoNode || !shared.feeds_other_product(pattern, id)))
    return "Attention is not fused: its scores or weights are needed elsewhere too.";

  std::vector<NodeId> chain = {out.add({Op::kScores, {DType::kF32, scores.type.shape}, {}, {0}})};
  if (scores.type.dtype != DType::kF32) chain.push_back(out.cast(chain.back(), scores.type.dtype));
  absl::flat_hash_map<NodeId, NodeId> copies = {{pattern.scores, chain.back()}};
  for (const NodeId step : absl::MakeConstSpan(pattern.logits).subspan(1)) {
    ir::Node node = graph[step];
    for (NodeId& operand : node.operands)
      operand = copies.contains(operand) ? copies[operand] : rewriter[operand];
    node.origin = ir::kNoNode;
    chain.push_back(copies[step] = out.add(std::move(node)));
  }
  out.guard(pattern.guards);
  Logits logits = split_logits(out, chain);
  if (pattern.sinks != ir::kNoNode) logits.sinks = out.cast(rewriter[pattern.sinks], DType::kF32);
  const NodeId result =
      fuse(out, operands, logits, Masking::kScores, ir::kNoNode, is_shared, machine);
  if (is_shared)
    shared.add(pattern, id, recompute_softmax(out, operands, logits, ir::kNoNode, result), result);
  rewriter.replace(id, out.reshape(out.cast(result, graph[id].type.dtype), graph[id].type.shape));
  return {};
}

}  // namespace

ir::Graph inline_or_fuse_calls(ir::Graph graph, const Machine& machine) {
  graph = ir::inline_calls(std::move(graph), ir::is_fusible_attention);
  if (std::ranges::count(graph.nodes, Op::kCall, &ir::Node::op) == 0) return graph;
  absl::flat_hash_set<decltype(ir::Node::operands)> with_weights;
  for (const ir::Node& node : graph.nodes) {
    if (node.op == Op::kCall && gives_weights(graph, node)) with_weights.insert(node.operands);
  }
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    ir::Node node = rewriter.translate(id);
    Replacement out(rewriter, id);
    const NodeId fused =
        node.op == Op::kCall
            ? fuse_call(out, node, with_weights.contains(graph[id].operands), machine)
            : ir::kNoNode;
    rewriter.replace(id, fused == ir::kNoNode ? out.add(std::move(node)) : fused);
  }
  return ir::inline_calls(std::move(rewriter).finish());
}

ir::Graph fuse_attention(const ir::Graph& graph, const Machine& machine) {
  const Readers readers(graph);
  ir::Rewriter rewriter(graph);
  SharedSoftmaxes shared(graph, readers, rewriter);
  for (NodeId id = 0; id < graph.size(); ++id) {
    rewriter.copy(id);
    shared.shorten_sum(id);
    const std::optional<AttentionPattern> pattern = match_attention(graph, id);
    if (!pattern || shared.has(*pattern)) continue;
    const std::string_view obstacle =
        fuse_pattern(graph, readers, id, *pattern, rewriter, shared, machine);
    if (!obstacle.empty()) rewriter.note(id, obstacle);
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
