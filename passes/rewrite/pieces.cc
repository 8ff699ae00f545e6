#include "passes/rewrite/pieces.h"

#include "ir/attributes.h"
#include "ir/rewriter.h"

namespace braze::passes {

ir::Graph split_long_concats(const ir::Graph& graph, const ir::Target& target) {
  ir::Rewriter rewriter(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    ir::Node node = rewriter.translate(id);
    if (node.op == ir::Op::kConcat &&
        std::ssize(node.operands) > target.tuning->fusion.max_selected_pieces) {
      const int64_t axis = ir::axis_of(node);
      int64_t start = 0;
      for (ir::NodeId& operand : node.operands) {
        const int64_t extent = rewriter.result()[operand].type.shape[axis];
        operand = rewriter.add(id, {ir::Op::kPiece, node.type, {operand}, {axis, start}});
        start += extent;
      }
      node.op = ir::Op::kAssemble;
      node.attributes.clear();
    }
    rewriter.replace(id, std::move(node));
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
