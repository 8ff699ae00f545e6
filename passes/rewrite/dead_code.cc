#include "passes/rewrite/dead_code.h"

#include <utility>
#include <vector>

#include "ir/rewriter.h"

namespace braze::passes {

ir::Graph remove_dead_nodes(const ir::Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const ir::NodeId output : graph.outputs) live[output] = true;
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    for (const ir::NodeId operand : graph[id].operands) live[operand] = true;
  }
  ir::Rewriter rewriter(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (live[id]) rewriter.copy(id);
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
