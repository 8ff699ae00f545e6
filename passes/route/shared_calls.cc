#include "passes/route/shared_calls.h"

#include "ir/library/gemm.h"

namespace braze::passes {

bool is_batchable(const ir::Node& node, const ir::Target& target) {
  if (node.op != ir::Op::kGemm) return false;
  const ir::Gemm gemm = ir::Gemm::of(node);
  return !gemm.bias && gemm.activation == ir::Activation::kNone &&
         node.type.size() <= target.tuning->products.largest_batched_product / gemm.k;
}

bool can_share_call(const ir::Graph& graph, ir::NodeId a, ir::NodeId b, const ir::Target& target) {
  const ir::Node& first = graph[a];
  const ir::Node& second = graph[b];
  if (a == b) return true;
  return first.op == ir::Op::kGemm && second.op == ir::Op::kGemm && first.type == second.type &&
         graph[first.operands[0]].type.dtype == graph[second.operands[0]].type.dtype &&
         ir::call_form(first) == ir::call_form(second) && is_batchable(first, target);
}

}  // namespace braze::passes
