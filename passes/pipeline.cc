#include "passes/pipeline.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "ir/custom.h"
#include "ir/function.h"
#include "ir/steps.h"
#include "ir/verify.h"
#include "passes/checks.h"
#include "passes/collectives/expand.h"
#include "passes/collectives/interiors.h"
#include "passes/collectives/overlap.h"
#include "passes/fuse/fusion.h"
#include "passes/fuse/horizontal_fusion.h"
#include "passes/loops/captures.h"
#include "passes/loops/fission.h"
#include "passes/loops/plan_loops.h"
#include "passes/loops/roll.h"
#include "passes/loops/shared_state.h"
#include "passes/loops/starts.h"
#include "passes/loops/trim.h"
#include "passes/loops/widen.h"
#include "passes/memory/buffers.h"
#include "passes/memory/inlays.h"
#include "passes/memory/step_order.h"
#include "passes/memory/stretches.h"
#include "passes/rewrite/channels_last.h"
#include "passes/rewrite/complex.h"
#include "passes/rewrite/components.h"
#include "passes/rewrite/cse.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/excerpts.h"
#include "passes/rewrite/long_windows.h"
#include "passes/rewrite/memory_order.h"
#include "passes/rewrite/one_pass.h"
#include "passes/rewrite/pieces.h"
#include "passes/rewrite/results.h"
#include "passes/rewrite/segments.h"
#include "passes/rewrite/separable.h"
#include "passes/rewrite/shared_scatters.h"
#include "passes/rewrite/simplify.h"
#include "passes/rewrite/solver_guards.h"
#include "passes/route/attention.h"
#include "passes/route/route.h"
#include "passes/schedule/schedule.h"
#include "support/status.h"

namespace braze::passes {
namespace {

using ir::Graph;

Graph route(Graph graph, const Machine& machine) {
  const auto multiplies = [](ir::Op op) {
    return op == ir::Op::kMatmul || op == ir::Op::kFusedAttention;
  };
  if (std::ranges::none_of(graph.nodes, multiplies, &ir::Node::op)) return graph;
  return remove_dead_nodes(merge_common_nodes(simplify(route_library_calls(graph, machine))));
}

constexpr auto kRewrites = std::to_array<Rewrite>({
    {"inline",
     [](Graph&& graph, const Machine& machine) {
       return inline_or_fuse_calls(std::move(graph), machine);
     }},
    {"collectives",
     [](Graph&& graph, const Machine&) { return expand_collectives(std::move(graph)); }},
    {"complex", [](Graph&& graph,
                   const Machine& machine) { return expand_complex(std::move(graph), machine); }},
    {"segments",
     [](Graph&& graph, const Machine& machine) {
       return expand_segment_sums(std::move(graph), machine.target);
     }},
    {"roll",
     [](Graph&& graph, const Machine& machine) {
       return machine.rolls_loops ? roll_loops(std::move(graph), machine.target) : std::move(graph);
     }},
    {"solvers",
     [](Graph&& graph, const Machine& machine) {
       return guard_solvers(std::move(graph), machine.target);
     }},
    {"simplify", [](Graph&& graph, const Machine&) { return simplify(graph); }},
    {"channels",
     [](Graph&& graph, const Machine&) { return keep_channels_last(std::move(graph)); }},
    {"cse",
     [](Graph&& graph, const Machine& machine) {
       if (!machine.shares_equal_scalars) return merge_common_nodes(graph);
       return merge_common_nodes(graph, machine.target.tuning->fusion.large_value);
     }},
    {"dead-code", [](Graph&& graph, const Machine&) { return remove_dead_nodes(graph); }},
    {"separable",
     [](Graph&& graph, const Machine& machine) {
       graph = separate_window_reductions(std::move(graph), machine.target);
       return split_long_windows(std::move(graph), machine.target);
     }},
    {"scatters",
     [](Graph&& graph, const Machine& machine) {
       return share_scatter_indices(std::move(graph), machine.target);
     }},
    {"components",
     [](Graph&& graph, const Machine& machine) {
       return separate_components(std::move(graph), machine.target);
     }},
    {"interiors",
     [](Graph&& graph, const Machine&) { return separate_interiors(std::move(graph)); }},
    {"loop-state",
     [](Graph&& graph, const Machine& machine) {
       return trim_loops(sink_captures(std::move(graph), machine.target));
     }},
    {"loop-rows",
     [](Graph&& graph, const Machine& machine) {
       if (machine.is_memory_limited) return std::move(graph);
       graph = copy_shared_state(std::move(graph), machine.target);
       return split_off_reductions(widen_loop_rows(std::move(graph), machine.target),
                                   machine.target);
     }},
    {"excerpts",
     [](Graph&& graph, const Machine& machine) {
       return narrow_to_excerpts(std::move(graph), machine.target);
     }},
    {"route",
     [](Graph&& graph, const Machine& machine) { return route(std::move(graph), machine); }},
    {"order",
     [](Graph&& graph, const Machine& machine) {
       return work_in_memory_order(std::move(graph), machine.target);
     }},
    {"one-pass",
     [](Graph&& graph, const Machine& machine) {
       return use_one_pass_reductions(graph, machine.target);
     }},
    {"pieces",
     [](Graph&& graph, const Machine& machine) {
       return remove_dead_nodes(split_long_concats(
           narrow_loop_starts(std::move(graph), machine.target), machine.target));
     }},
    {"pairs",
     [](Graph&& graph, const Machine&) { return interleave_stored_pairs(std::move(graph)); }},
    {"results", [](Graph&& graph, const Machine&) { return complete_results(std::move(graph)); }},
});

absl::Status verify_after([[maybe_unused]] const Rewrite& rewrite,
                          [[maybe_unused]] const Graph& graph) {
#ifndef NDEBUG
  if (const absl::Status status = ir::verify(graph); !status.ok()) {
    return absl::InternalError(absl::StrCat("the pass ", std::string(rewrite.name),
                                            " broke the graph: ", status.message()));
  }
#endif
  return absl::OkStatus();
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

double input_bytes(const Graph& graph) {
  double bytes = 0;
  for (const ir::Node& node : graph.nodes) {
    if (node.op == ir::Op::kParameter) bytes += static_cast<double>(node.type.bytes());
  }
  return bytes;
}

// Each unrolled point may take arguments of its own, so a kernel that is too large unrolls less.
absl::Status make_kernel(const ir::Plan& plan, ir::Step& step, bool cache_keeps_inputs,
                         const Lowering& lower) {
  ir::Part& part = step.parts[0];
  for (int64_t work = plan.target.tuning->schedule.max_unrolled_work;; work /= 4) {
    part.schedule = choose_schedule(plan.graph, part.group, plan.target, work);
    // The next run will then read them again.
    if (cache_keeps_inputs) part.schedule.matrix.read_once.clear();
    absl::Status status = lower(plan, step);
    if (!absl::IsOutOfRange(status) || work < 2 * part.group.work) return status;
  }
}

absl::Status make_kernels(ir::Plan& plan, const Machine& machine, const ir::KernelLimits& limits,
                          const Lowering& lower) {
  plan.steps.clear();
  plan.reasons.clear();
  fuse(plan, limits, machine.is_in_loop);
  KernelSet kernels;
  const bool cache_keeps_inputs =
      input_bytes(plan.graph) <= static_cast<double>(plan.target.cache_bytes);
  for (ir::Step& step : plan.steps) {
    if (step.parts.empty()) continue;
    BRAZE_RETURN_IF_ERROR(make_kernel(plan, step, cache_keeps_inputs, lower));
    for (ir::Launch& launch : step.launches)
      launch.kernel = kernels.intern(std::move(launch.kernel));
  }
  return absl::OkStatus();
}

absl::Status generate_library_steps(ir::Plan& plan, const Machine& machine, const Lowering& lower) {
  KernelSet kernels;
  for (ir::Step& step : plan.steps) {
    if (step.kind != ir::Step::Kind::kLibrary || !runs_as_kernels(plan, step, machine)) continue;
    step.kind = ir::Step::Kind::kKernel;
    BRAZE_RETURN_IF_ERROR(lower(plan, step));
    for (ir::Launch& launch : step.launches)
      launch.kernel = kernels.intern(std::move(launch.kernel));
  }
  return absl::OkStatus();
}

absl::StatusOr<ir::Plan> run_passes(Graph graph, const Machine& machine, const Lowering& lower) {
  const size_t outputs = graph.outputs.size();
  for (const Rewrite& rewrite : kRewrites) {
    graph = rewrite.apply(std::move(graph), machine);
    BRAZE_RETURN_IF_ERROR(verify_after(rewrite, graph));
  }
  BRAZE_RETURN_IF_ERROR(ir::check_custom_nodes(graph, machine.target));
  ir::Plan plan{.target = machine.target, .graph = std::move(graph)};
  BRAZE_RETURN_IF_ERROR(plan_loops(plan, machine, lower));
  find_uses_and_checks(plan);

  // Only a lowered kernel knows its exact arguments and shared memory. If one is too large, which
  // the limits make rare, fusion starts again with smaller ones.
  ir::KernelLimits limits = plan.target.tuning->fusion.limits;
  limits.allows_copies = !machine.is_memory_limited;
  absl::Status status = make_kernels(plan, machine, limits, lower);
  while (absl::IsOutOfRange(status) && limits.members > 1) {
    limits = {limits.work / 2, limits.accesses / 2, limits.members / 2, limits.allows_copies};
    status = make_kernels(plan, machine, limits, lower);
  }
  BRAZE_RETURN_IF_ERROR(status);

  drop_unread_operands(plan);
  // The last token of any collectives has kept them alive until here.
  plan.graph.outputs.resize(outputs);
  plan.output_checks.resize(outputs);
  inlay_scalars(plan);
  fuse_horizontally(plan);
  order_steps(plan);
  make_loop_steps(plan);
  BRAZE_RETURN_IF_ERROR(generate_library_steps(plan, machine, lower));
  overlap_exchanges(plan);
  plan_buffers(plan);
  return plan;
}

}  // namespace

absl::Span<const Rewrite> rewrites() { return kRewrites; }

absl::StatusOr<ir::Plan> make_plan(Graph graph, const Machine& machine, const Lowering& lower) {
  BRAZE_RETURN_IF_ERROR(ir::verify(graph));
  absl::StatusOr<ir::Plan> first = run_passes(graph, machine, lower);
  if (absl::IsAborted(first.status()) && machine.rolls_loops) {
    Machine unrolling = machine;
    unrolling.rolls_loops = false;
    return make_plan(std::move(graph), unrolling, lower);
  }
  BRAZE_ASSIGN_OR_RETURN(ir::Plan plan, std::move(first));
  const auto allowance = static_cast<double>(machine.target.tuning->fusion.memory_allowance);
  if (static_cast<double>(ir::peak_bytes(plan)) <= allowance) return plan;

  graph = ir::inline_calls(std::move(graph));
  const ProgramOrder order(graph);
  const auto fits = [&](const ir::Plan& made) {
    return static_cast<double>(ir::peak_bytes(made)) <= 2 * order.peak + allowance;
  };
  if (fits(plan)) return plan;
  // Every attempt is measured by the first plan, which has stored the least.
  std::vector<std::vector<ir::NodeId>> attempts;
  for (const double budget : {(order.peak + allowance) / 2, allowance / 4, 0.0}) {
    attempts.push_back(choose_stretches(graph, order, plan, budget));
  }
  for (std::vector<ir::NodeId>& starts : attempts) {
    if (starts == graph.stretch_starts) continue;
    graph.stretch_starts = std::move(starts);
    BRAZE_ASSIGN_OR_RETURN(ir::Plan smaller, run_passes(graph, machine, lower));
    if (ir::peak_bytes(smaller) < ir::peak_bytes(plan)) plan = std::move(smaller);
    if (fits(plan)) break;
  }
  return plan;
}

}  // namespace braze::passes
