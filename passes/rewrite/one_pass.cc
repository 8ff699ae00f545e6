#include "passes/rewrite/one_pass.h"

#include "ir/attributes.h"
#include "ir/rewriter.h"
#include "ir/views.h"
#include "passes/schedule/schedule.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::kNoNode;
using ir::Node;
using ir::NodeId;
using ir::Op;

// x, if `id` is x - statistic(x) over the axes of `reduction`.
NodeId centred_value(const Graph& graph, NodeId id, Op statistic, const Node& reduction) {
  const Node& difference = graph[id];
  if (difference.op != Op::kSubtract) return kNoNode;
  const Node& spread = graph[difference.operands[1]];
  if (spread.op != Op::kBroadcast) return kNoNode;
  const Node& centre = graph[ir::behind_reshapes(graph, spread.operands[0])];
  const bool matches = centre.op == statistic && centre.operands[0] == difference.operands[0] &&
                       centre.attributes == reduction.attributes;
  if (!matches) return kNoNode;
  // Broadcasting restores leading axes of extent 1, and no others.
  ir::Dims shape = graph[spread.operands[0]].type.shape;
  shape.insert(shape.begin(), spread.type.shape.size() - shape.size(), 1);
  return shape == centre.type.shape ? difference.operands[0] : kNoNode;
}

// Deviations are the same after a shift, and the running mean of shifted values is small enough to
// keep their low bits.
NodeId less_first_of_row(ir::Rewriter& rewriter, NodeId old, NodeId x, const Node& reduction) {
  const ir::Type type = rewriter.result()[x].type;
  const Node first{Op::kSlice, reduction.type, {x}, ir::leading_window(type.rank())};
  const NodeId spread = rewriter.add(
      old, {.op = Op::kBroadcast, .type = type, .operands = {rewriter.add(old, first)}});
  return rewriter.add(old, {.op = Op::kSubtract, .type = type, .operands = {x, spread}});
}

}  // namespace

Graph use_one_pass_reductions(const Graph& graph, const ir::Target& target) {
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    Node result = rewriter.translate(id);
    // Half types round after every step, which the one-pass forms cannot imitate.

    if ((node.op == Op::kSum || node.op == Op::kMean) && ir::is_wide_float(node.type.dtype)) {
      const Node& term = graph[node.operands[0]];
      NodeId x = kNoNode;
      Op fused = Op::kSumExp;
      if (term.op == Op::kExp && node.op == Op::kSum) {
        x = centred_value(graph, term.operands[0], Op::kMax, node);
      } else if (term.op == Op::kMultiply && term.operands[0] == term.operands[1]) {
        x = centred_value(graph, term.operands[0], Op::kMean, node);
        fused = node.op == Op::kSum ? Op::kSumDeviation : Op::kMeanDeviation;
      }
      if (x != kNoNode &&
          !row_stays_close(ir::Domain::of(term.type.shape, ir::reduced_axes(node)), target)) {
        result.op = fused;
        result.operands = {fused == Op::kSumExp
                               ? rewriter[x]
                               : less_first_of_row(rewriter, id, rewriter[x], node)};
      }
    }
    rewriter.replace(id, std::move(result));
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
