#include "passes/pipeline.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "ir/verify.h"
#include "passes/fuse/fusion.h"
#include "passes/fuse/horizontal_fusion.h"
#include "passes/memory/buffers.h"
#include "passes/memory/fault_checks.h"
#include "passes/rewrite/cse.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/one_pass.h"
#include "passes/rewrite/pieces.h"
#include "passes/rewrite/simplify.h"
#include "passes/route/route.h"
#include "passes/schedule/schedule.h"
#include "support/status.h"

namespace braze::passes {
namespace {

ir::Graph tidy(const ir::Graph& graph) {
  return remove_dead_nodes(merge_common_nodes(simplify(graph)));
}

ir::Graph route(ir::Graph graph, const ir::Target& target) {
  if (std::ranges::count(graph.nodes, ir::Op::kMatmul, &ir::Node::op) == 0) return graph;
  return tidy(route_library_calls(graph, target));
}

using ir::Graph;
using ir::Target;
constexpr auto kRewrites = std::to_array<Rewrite>({
    {"simplify", [](Graph&& graph, const Target&) { return simplify(graph); }},
    {"cse", [](Graph&& graph, const Target&) { return merge_common_nodes(graph); }},
    {"dead-code", [](Graph&& graph, const Target&) { return remove_dead_nodes(graph); }},
    {"route", [](Graph&& graph, const Target& target) { return route(std::move(graph), target); }},
    {"one-pass",
     [](Graph&& graph, const Target& target) { return use_one_pass_reductions(graph, target); }},
    {"pieces",
     [](Graph&& graph, const Target&) { return remove_dead_nodes(split_long_concats(graph)); }},
});

std::vector<bool> nodes_with_one_use(const ir::Graph& graph) {
  std::vector<int> uses(graph.size());
  for (const ir::NodeId output : graph.outputs) ++uses[output];
  for (const ir::Node& node : graph.nodes) {
    for (const ir::NodeId operand : node.operands) ++uses[operand];
  }
  std::vector<bool> result(uses.size());
  for (size_t id = 0; id < uses.size(); ++id) result[id] = uses[id] == 1;
  return result;
}

// Lets steps with equal kernels share one, which is how later passes recognise them.
class KernelSet {
 public:
  std::shared_ptr<const ir::Kernel> intern(std::shared_ptr<const ir::Kernel> kernel) {
    size_t hash = 0;
    for (const ir::Instruction& instruction : kernel->body) {
      hash = absl::HashOf(hash, instruction.op, instruction.immediate, instruction.operands);
    }
    auto& alike = kernels_[hash];
    for (const auto& known : alike) {
      if (*known == *kernel) return known;
    }
    return alike.emplace_back(std::move(kernel));
  }

 private:
  absl::flat_hash_map<size_t, std::vector<std::shared_ptr<const ir::Kernel>>> kernels_;
};

absl::Status make_kernels(ir::Plan& plan, const tuning::KernelLimits& limits,
                          const Lowering& lower) {
  plan.steps.clear();
  plan.reasons.clear();
  fuse(plan, limits);
  KernelSet kernels;
  for (ir::Step& step : plan.steps) {
    if (step.parts.empty()) continue;
    ir::Part& part = step.parts[0];
    part.schedule = choose_schedule(plan.graph, part.group, plan.target);
    BRAZE_RETURN_IF_ERROR(lower(plan, step));
    step.kernel = kernels.intern(std::move(step.kernel));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Span<const Rewrite> rewrites() { return kRewrites; }

absl::StatusOr<ir::Plan> make_plan(ir::Graph graph, const ir::Target& target,
                                   const Lowering& lower) {
  BRAZE_RETURN_IF_ERROR(ir::verify(graph));
  for (const Rewrite& rewrite : kRewrites) graph = rewrite.apply(std::move(graph), target);
  ir::Plan plan{.target = target, .graph = std::move(graph)};
  plan.has_one_use = nodes_with_one_use(plan.graph);
  collect_checks(plan);

  // Only a lowered kernel knows its exact arguments and shared memory. If one is too large, which
  // the limits make rare, fusion starts again with smaller ones.
  tuning::KernelLimits limits;
  absl::Status status = make_kernels(plan, limits, lower);
  while (absl::IsOutOfRange(status) && limits.members > 1) {
    limits = {limits.work / 2, limits.accesses / 2, limits.members / 2};
    status = make_kernels(plan, limits, lower);
  }
  BRAZE_RETURN_IF_ERROR(status);

  merge_and_order_steps(plan);
  plan_buffers(plan);
  return plan;
}

}  // namespace braze::passes
