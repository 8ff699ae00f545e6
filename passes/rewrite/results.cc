#include "passes/rewrite/results.h"

#include <algorithm>

#include "ir/attributes.h"
#include "ir/plan.h"
#include "ir/rewriter.h"

namespace braze::passes {

ir::Graph complete_results(ir::Graph graph) {
  if (std::ranges::none_of(graph.nodes, &ir::Node::has_several_results)) return graph;
  ir::Rewriter rewriter(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.op == ir::Op::kResult) {
      rewriter.replace(id, ir::result_node(rewriter.result(), rewriter[node.operands[0]],
                                           static_cast<int>(ir::result_index(node))));
      continue;
    }
    const ir::NodeId whole = rewriter.copy(id);
    for (int64_t i = 0; i < std::ssize(node.results); ++i) {
      rewriter.add(id, {ir::Op::kResult, node.results[i], {whole}, {i}});
    }
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
