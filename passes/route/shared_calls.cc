#include "passes/route/shared_calls.h"

#include "ir/library/gemm.h"

namespace braze::passes {

int64_t parts_of_depth(const ir::Type& result, int64_t depth, const ir::Target& target) {
  const ir::ProductTuning& tuning = target.tuning->products;
  const int64_t m = result.shape[result.rank() - 2];
  const int64_t n = result.shape.back();
  const int64_t tiles = result.size() / (m * n) * ir::ceil_div(m, tuning.split_tile_side) *
                        ir::ceil_div(n, tuning.split_tile_side);
  const int64_t parts = std::min(tuning.split_tiles_per_sm * target.sm_count / tiles,
                                 depth / tuning.least_split_depth);
  return target.is_simt() && parts >= tuning.split_tiles_per_sm ? parts : 1;
}

bool is_batchable(const ir::Node& node, const ir::Target& target) {
  if (node.op != ir::Op::kGemm) return false;
  const ir::Gemm gemm = ir::Gemm::of(node);
  return !gemm.bias && gemm.activation == ir::Activation::kNone &&
         parts_of_depth(node.type, gemm.k, target) == 1 &&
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
