#include "passes/route/generated_products.h"

#include "ir/attributes.h"
#include "ir/contraction.h"
#include "ir/views.h"
#include "passes/route/match.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::NodeId;
using ir::Op;

// Batches that all share their right operand are further rows of one product.
ir::ProductShape folded_shape(const ir::Graph& graph, const ir::Node& matmul) {
  const ir::Dims& shape = matmul.type.shape;
  const size_t rank = shape.size();
  ir::ProductShape folded{ir::product(absl::MakeConstSpan(shape).first(rank - 2)), shape[rank - 2],
                          shape.back(), graph[matmul.operands[0]].type.shape.back()};
  const ir::Dims strides = deepest_view(graph, matmul.operands[1]).layout.strides;
  if (std::all_of(strides.begin(), strides.end() - 2, [](int64_t stride) { return stride == 0; }))
    folded.rows *= std::exchange(folded.batches, 1);
  return folded;
}

// The value beneath an operand's views and widening, if only this product needs it. Else no node.
NodeId computed_for(const ir::Graph& graph, const Readers& readers, NodeId operand) {
  if (widened_from(graph, operand)) operand = graph[deepest_view(graph, operand).base].operands[0];
  const NodeId base = deepest_view(graph, operand).base;
  const ir::OpKind sort = kind(graph[base].op);
  const bool is_computed = sort == ir::OpKind::kElementwise ||
                           (sort == ir::OpKind::kView && graph[base].op != Op::kUpdate);
  return is_computed && readers.of(base).size() == 1 ? base : ir::kNoNode;
}

bool is_worth_generating(const ir::Graph& graph, const Readers& readers, const ir::Node& matmul,
                         const ir::MatrixTuning& tuning) {
  const ir::ProductShape shape = folded_shape(graph, matmul);
  if (!half_of_operands(graph, matmul) || shape.depth < tuning.least_depth ||
      std::max({shape.batches * shape.rows, shape.columns, shape.depth}) > tuning.largest_extent ||
      shape.rows * shape.columns < tuning.least_product / shape.depth) {
    return false;
  }
  if (shape.is_streamed(tuning)) {
    return computed_for(graph, readers, matmul.operands[shape.weights_operand()]) != ir::kNoNode ||
           (shape.tokens() <= tuning.max_tokens_for_stored_weights &&
            shape.depth >= tuning.least_stored_depth);
  }
  // An index that picks the same matrix for many batches.
  return std::ranges::any_of(matmul.operands, [&](NodeId operand) {
    const NodeId base = computed_for(graph, readers, operand);
    return base != ir::kNoNode && graph[base].op == Op::kGather &&
           graph[base].type.size() > graph[graph[base].operands[0]].type.size();
  });
}

NodeId make_product(Replacement& out, const ir::Node& matmul, const ir::ProductShape& shape) {
  NodeId left = matmul.operands[0];
  NodeId right = matmul.operands[1];
  if (!ir::is_half(matmul.type.dtype)) {
    left = out.before_widening(left);
    right = out.before_widening(right);
  }
  if (shape.batches == 1) right = out.drop_repeats(right, matmul.type.rank() - 2);
  const NodeId product =
      out.add({Op::kProduct,
               {matmul.type.dtype, {shape.batches, shape.rows, shape.columns}},
               {out.reshape(left, {shape.batches, shape.rows, shape.depth}),
                out.reshape(right, {shape.batches, shape.depth, shape.columns})}});
  return out.reshape(product, matmul.type.shape);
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
  const Readers readers(graph);
  std::vector<bool> is_generated(graph.size());
  std::vector<bool> makes_weights(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const ir::Node& node = graph[id];
    if (node.op == Op::kMatmul &&
        is_worth_generating(graph, readers, node, target.tuning->matrices)) {
      is_generated[id] = true;
      makes_weights[node.operands[folded_shape(graph, node).weights_operand()]] = true;
    }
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
    rewriter.replace(id, is_generated[id] ? make_product(out, node, folded_shape(graph, graph[id]))
                                          : out.add(std::move(node)));
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
