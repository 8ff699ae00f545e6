#include "passes/route/missing_results.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "passes/route/attention_pattern.h"

namespace braze::passes {
namespace {

using ir::NodeId;
using ir::Op;

constexpr size_t kMostFactors = 16;

struct Meeting {
  NodeId exponentials = ir::kNoNode;
  NodeId weights = ir::kNoNode;
  NodeId cotangents = ir::kNoNode;  // a product with the transposed values
};

Meeting factors_of(const ir::Graph& graph, NodeId terms) {
  Meeting found;
  std::vector<NodeId> reached = {terms};
  for (size_t next = 0; next < reached.size() && next < kMostFactors; ++next) {
    const ir::Node& node = graph[reached[next]];
    if (node.op == Op::kMatmul) {
      found.cotangents = reached[next];
    } else if (node.op == Op::kDivide && graph[node.operands[0]].op == Op::kExp) {
      found = {node.operands[0], reached[next], found.cotangents};
    } else if (node.op == Op::kMultiply || node.op == Op::kDivide || node.op == Op::kNegate ||
               node.op == Op::kCast) {
      reached.insert(reached.end(), node.operands.begin(), node.operands.end());
    }
  }
  return found;
}

}  // namespace

ir::Graph add_missing_attention_results(ir::Graph graph) {
  absl::flat_hash_set<NodeId> served;
  absl::flat_hash_map<NodeId, Meeting> meetings;  // by sum
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::kSum) continue;
    const Meeting meeting = factors_of(graph, graph[id].operands[0]);
    if (meeting.weights != ir::kNoNode && meeting.cotangents != ir::kNoNode) meetings[id] = meeting;
  }
  if (meetings.empty()) return graph;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto pattern = match_attention(graph, id)) served.insert(pattern->exponentials);
  }
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const auto found = meetings.find(id);
        found != meetings.end() && served.insert(found->second.exponentials).second) {
      Replacement out(rewriter, id);
      const ir::Node product = rewriter.translate(found->second.cotangents);
      const NodeId weights = out.cast(rewriter[found->second.weights], product.type.dtype);
      out.add({Op::kMatmul,
               out.type(product.operands[0]),
               {weights, out.transpose(product.operands[1])}});
    }
    rewriter.copy(id);
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
