#include "passes/route/route.h"

#include <algorithm>

#include "ir/library/library.h"
#include "passes/rewrite/dead_code.h"
#include "passes/route/cuda/attention.h"
#include "passes/route/epilogues.h"
#include "passes/route/products.h"

namespace braze::passes {
namespace {

// A product with more multiplications than this fills a GPU alone, and sharing a call would only
// keep more results in memory at once.
constexpr int64_t kLargestBatchedProduct = int64_t{512} * 512 * 512;

}  // namespace

ir::Graph route_library_calls(const ir::Graph& graph, const ir::Target& target) {
  if (std::ranges::find(graph.nodes, ir::Op::kMatmul, &ir::Node::op) == graph.nodes.end()) {
    return graph;
  }
  ir::Graph routed = fuse_attention(remove_dead_nodes(graph), target);
  routed = route_products(routed, target);
  return fold_gemm_epilogues(remove_dead_nodes(routed), target);
}

int overwritable_operand(const ir::Node& node) {
  if (node.op == ir::Op::kSolve) return node.operands[0] == node.operands[1] ? -1 : 1;
  if (node.op == ir::Op::kCholesky) return 0;
  if (node.op != ir::Op::kGemm || !ir::Gemm::of(node).whole_addend) return -1;
  const ir::NodeId addend = node.operands[ir::Gemm::kAddendOperand];
  return std::ranges::count(node.operands, addend) == 1 ? ir::Gemm::kAddendOperand : -1;
}

bool is_batchable(const ir::Node& node) {
  if (node.op != ir::Op::kGemm) return false;
  const ir::Gemm gemm = ir::Gemm::of(node);
  return !gemm.bias && gemm.activation == ir::Activation::kNone &&
         node.type.size() <= kLargestBatchedProduct / gemm.k;
}

bool can_share_call(const ir::Graph& graph, ir::NodeId a, ir::NodeId b) {
  const ir::Node& first = graph[a];
  const ir::Node& second = graph[b];
  if (a == b) return true;
  return first.op == ir::Op::kGemm && second.op == ir::Op::kGemm && first.type == second.type &&
         graph[first.operands[0]].type.dtype == graph[second.operands[0]].type.dtype &&
         ir::call_form(first) == ir::call_form(second) && is_batchable(first);
}

bool raises_fault(const ir::Node& node) { return !ir::fault_text(node.op).empty(); }

}  // namespace braze::passes
