#include "passes/route/generated_products.h"

#include "ir/attributes.h"
#include "ir/contraction.h"
#include "ir/matrix.h"
#include "ir/views.h"
#include "passes/route/match.h"
#include "passes/route/product_choice.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::NodeId;
using ir::Op;

NodeId make_product(Replacement& out, const ir::Node& matmul, const ProductChoice& choice) {
  const ir::ProductShape& shape = *choice.generated;
  NodeId left = matmul.operands[0];
  NodeId right = matmul.operands[1];
  if (matmul.type.dtype != choice.operands) {
    left = out.before_widening(left);
    right = out.before_widening(right);
  }
  if (shape.batches == 1) right = out.drop_repeats(right, matmul.type.rank() - 2);
  left = out.reshape(left, {shape.batches, shape.rows, shape.depth});
  right = out.reshape(right, {shape.batches, shape.depth, shape.columns});
  if (!ir::is_half(choice.operands)) {
    left = out.pad(left, 1, ir::kChunkBytes);
    right = out.pad(out.transpose(right), 1, ir::kChunkBytes);
  }
  if (choice.pads) {
    // The copy of the right operand keeps its order in memory.
    left = out.pad(left, 1, ir::kChunkHalves);
    right = order_of(matrix_operand(out.graph(), right))->transposed
                ? out.transpose(out.pad(out.transpose(right), 1, ir::kChunkHalves))
                : out.pad(right, ir::kChunkHalves, ir::kChunkHalves);
  }
  const ir::DType result = choice.operands == ir::DType::kI8 ? ir::DType::kI32 : matmul.type.dtype;
  const NodeId product = out.add({Op::kProduct,
                                  {result, {shape.batches, shape.rows, shape.columns}},
                                  {left, right},
                                  shape.attributes()});
  return out.reshape(out.cast(product, matmul.type.dtype), matmul.type.shape);
}

void fix_packing_numbers(ir::Node& node, Replacement& out, ir::Rewriter& rewriter) {
  const bool unpacks = node.op == Op::kAnd || node.op == Op::kShiftLeft ||
                       node.op == Op::kShiftRight || node.op == Op::kSubtract;
  if (!unpacks || !ir::is_integer(node.type.dtype) ||
      out.graph()[node.operands[1]].op != Op::kScalar)
    return;
  const auto slot = static_cast<int>(ir::scalar_slot(out.graph()[node.operands[1]]));
  const ir::Bits bits = out.graph().scalars[slot];
  rewriter.guard({.slot = slot, .bits = bits});
  node.operands[1] = out.add({Op::kConstant, node.type, {}, {static_cast<int64_t>(bits)}});
}

}  // namespace

ir::Graph generate_products(const ir::Graph& graph, const ir::Target& target) {
  if (!target.instructions.tensor_cores) return graph;
  const std::vector<ProductChoice> choices = choose_products(graph, target);
  std::vector<bool> makes_weights(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const ir::Node& node = graph[id];
    if (const auto& shape = choices[id].generated; shape && shape->is_streamed)
      makes_weights[node.operands[shape->weights_operand()]] = true;
    const bool is_inlined =
        kind(node.op) == ir::OpKind::kElementwise || kind(node.op) == ir::OpKind::kView;
    if (!makes_weights[id] || !is_inlined) continue;
    for (const NodeId operand : node.operands) {
      // What is far smaller, such as a position, is no packed weight.
      if (graph[operand].type.size() >= target.tuning->matrices.least_depth)
        makes_weights[operand] = true;
    }
  }
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    ir::Node node = rewriter.translate(id);
    Replacement out(rewriter, id);
    if (makes_weights[id]) fix_packing_numbers(node, out, rewriter);
    if (!choices[id].note.empty()) rewriter.note(id, choices[id].note);
    rewriter.replace(id, choices[id].generated ? make_product(out, node, choices[id])
                                               : out.add(std::move(node)));
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
