#include "passes/route/route.h"

#include <algorithm>

#include "ir/library/gemm.h"
#include "ir/library/small_solver.h"
#include "passes/rewrite/cse.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/row_chunks.h"
#include "passes/rewrite/simplify.h"
#include "passes/route/attention.h"
#include "passes/route/complex_products.h"
#include "passes/route/convolutions.h"
#include "passes/route/epilogues.h"
#include "passes/route/generated_attention.h"
#include "passes/route/generated_products.h"
#include "passes/route/missing_results.h"
#include "passes/route/product_layouts.h"
#include "passes/route/products.h"
#include "passes/route/score_products.h"
#include "passes/route/shared_calls.h"

namespace braze::passes {
namespace {

bool is_small_batch(const ir::Plan& plan, const ir::Step& step) {
  const ir::ProductTuning& tuning = plan.target.tuning->products;
  const ir::GemmShape shape = ir::GemmShape::of(plan.graph, plan.graph[step.nodes.front()]);
  const int64_t nodes = std::ssize(step.nodes);
  return plan.target.libraries.calls_are_launches && !shape.is_one_strided_call(nodes) &&
         ir::is_wide_float(shape.input) &&
         is_batchable(plan.graph[step.nodes.front()], plan.target) &&
         std::max({shape.m, shape.n, shape.k}) <= tuning.largest_small_side &&
         nodes * shape.per_node <= tuning.largest_small_step / (shape.m * shape.n * shape.k);
}

bool lacks_library(const ir::Plan& plan, const ir::Step& step, const Machine& machine) {
  if (!plan.target.libraries.only_large_products) return false;
  const ir::ProductTuning& tuning = plan.target.tuning->products;
  const ir::GemmShape shape = ir::GemmShape::of(plan.graph, plan.graph[step.nodes.front()]);
  return shape.m * shape.n < tuning.large_results_per_sm * plan.target.sm_count ||
         static_cast<double>(shape.m * shape.n) * static_cast<double>(shape.k) <
             tuning.large_product ||
         !machine.can_call(ir::OptionalCall::kProduct);
}

}  // namespace

ir::Graph route_library_calls(const ir::Graph& graph, const Machine& machine) {
  const ir::Target& target = machine.target;
  ir::Graph routed =
      fuse_attention(add_missing_attention_results(remove_dead_nodes(graph)), machine);
  const auto has = [&](ir::Op op) {
    return std::ranges::count(routed.nodes, op, &ir::Node::op) > 0;
  };
  if (has(ir::Op::kFusedAttention))
    routed = fold_head_permutations(remove_dead_nodes(simplify(routed)));
  if (has(ir::Op::kSoftmaxState))
    routed = simplify(fuse_score_products(remove_dead_nodes(merge_common_nodes(routed)), target));
  routed = route_convolutions(remove_dead_nodes(routed), machine);
  routed = work_in_row_chunks(remove_dead_nodes(routed), target);
  routed = arrange_products(join_complex_products(std::move(routed), machine), target);
  routed = route_products(generate_products(routed, target), machine);
  return fold_gemm_epilogues(remove_dead_nodes(routed), target);
}

bool runs_as_kernels(const ir::Plan& plan, const ir::Step& step, const Machine& machine) {
  switch (ir::as_library(plan.graph[step.nodes.front()].op)) {
    case ir::LibraryOp::kGemm:
      return is_small_batch(plan, step) || lacks_library(plan, step, machine);
    case ir::LibraryOp::kSort:
      return !plan.target.libraries.sort;
    case ir::LibraryOp::kSolver:
      return ir::SmallSolver::of(plan.graph, plan.graph[step.nodes.front()], plan.target)
          .has_value();
    case ir::LibraryOp::kCustomKernel:
      return true;
    case ir::LibraryOp::kReplaced:
    case ir::LibraryOp::kAttention:
    case ir::LibraryOp::kConvolution:
    case ir::LibraryOp::kFft:
    case ir::LibraryOp::kExchange:
    case ir::LibraryOp::kLoop:
      return false;
  }
  support::unreachable();
}

}  // namespace braze::passes
