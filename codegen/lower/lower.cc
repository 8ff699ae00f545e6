#include "codegen/lower/lower.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "codegen/kernels/steps.h"
#include "codegen/loops/kernels.h"
#include "codegen/lower/cleanup.h"
#include "codegen/lower/column_sums.h"
#include "codegen/lower/schedules.h"
#include "codegen/lower/values.h"
#include "codegen/matrix/kernels.h"
#include "support/status.h"

namespace braze::codegen {
namespace {

constexpr size_t kOpsInName = 3;

// The contractions, reductions and scans, then the costliest operations.
std::string kernel_name(std::string_view family, const ir::Graph& graph, const ir::Step& step) {
  std::vector<Op> ops;
  for (const NodeId id : step.nodes) {
    const Op op = graph[id].op;
    if (info(op).cost > 0 && std::ranges::count(ops, op) == 0) ops.push_back(op);
  }
  std::ranges::stable_sort(ops, std::greater(), [](Op op) {
    return std::tuple(kind(op) == ir::OpKind::kContraction,
                      info(op).combiner.has_value() || kind(op) == ir::OpKind::kScatter,
                      info(op).cost);
  });
  std::string name(family);
  if (ops.empty()) return name + "_copy";
  ops.resize(std::min(ops.size(), kOpsInName));
  for (const Op op : ops) absl::StrAppend(&name, "_", std::string(ir::name(op)));
  return name;
}

void lower_members(Context& context) {
  switch (context.schedule.kind) {
    case ir::Schedule::Kind::kElementwise:
      return lower_elementwise(context);
    case ir::Schedule::Kind::kReduce:
      return lower_reduction(context);
    case ir::Schedule::Kind::kScan:
      return lower_scan(context);
    case ir::Schedule::Kind::kStencil:
      return lower_stencil(context);
    case ir::Schedule::Kind::kFourier:
      return lower_transforms(context);
    case ir::Schedule::Kind::kStreamedProduct:
      return lower_streamed_product(context);
    case ir::Schedule::Kind::kTiledProduct:
      return lower_tiled_product(context);
    case ir::Schedule::Kind::kPipelinedProduct:
      return lower_pipelined_product(context);
    case ir::Schedule::Kind::kAttention:
      if (context.schedule.rule == ir::ScheduleRule::kScoreTiles)
        return lower_score_product(context);
      if (context.schedule.rule == ir::ScheduleRule::kLaneScores)
        return lower_lane_score_product(context);
      return context.simt ? lower_attention(context) : lower_lane_attention(context);
  }
}

// Every thread computes the scalars, so that their loads are under way with the members' own.
void lower_body(Context& context) {
  const std::vector<NodeId>& scalars = context.group.scalars;
  if (scalars.empty() || context.round == Context::Round::kSecond) return lower_members(context);
  Builder& b = context.b;
  Values values(context);
  std::vector<Value> results;
  results.reserve(scalars.size());
  for (const NodeId id : scalars) {
    results.push_back(values.at(
        id, ir::Coordinates(context.graph[id].type.rank(), ir::IndexPool::kZero), kNoValue));
  }
  lower_members(context);
  values.raise_faults();
  const Value is_first = b.is_first_of_grid();
  for (size_t i = 0; i < scalars.size(); ++i)
    context.addressing.store(context.output(scalars[i]),
                             {{ir::IndexPool::kZero, is_first, results[i]}});
}

absl::Status check_limits(const ir::Launch& launch, const ir::Target& target) {
  const ir::Kernel& kernel = *launch.kernel;
  if (kernel.argument_bytes() > target.max_argument_bytes) {
    return absl::OutOfRangeError(absl::StrCat("a kernel would need ", kernel.arguments.size(),
                                              " arguments, which the device cannot pass"));
  }
  const int64_t bytes = kernel.static_shared_bytes();
  if (bytes > target.static_shared_bytes ||
      bytes + launch.dynamic_shared_bytes > target.shared_bytes_per_block) {
    return absl::OutOfRangeError("a kernel would need more shared memory than the device has");
  }
  return absl::OkStatus();
}

struct Form {
  std::string_view family;
  int threads;
  int64_t blocks;
  int early_bytes = kMaxEarlyBytes;
};

absl::Status lower_kernel(const ir::Plan& plan, const ir::Part& part, const Form& form,
                          absl::FunctionRef<void(Context&)> body, ir::Step& step) {
  std::optional<Context> context;
  for (const DType index_type : {DType::kI32, DType::kI64}) {
    body(context.emplace(plan, part, index_type));
    if (!context->addressing.overflowed()) break;
  }

  step.scratch_bytes = context->scratch_bytes;
  step.blocks_wait = context->blocks_wait;

  Builder::Draft draft = std::move(context->b).finish();
  clean_up(draft, plan.target.is_simt() ? form.early_bytes : 0, step.loop_kernel != nullptr);
  arrange_arguments(draft);
  draft.kernel.name = kernel_name(form.family, plan.graph, step);
  draft.kernel.threads = form.threads;
  draft.kernel.min_blocks_per_sm = part.schedule.min_blocks_per_sm;
  step.launches.push_back({.kernel = std::make_shared<const ir::Kernel>(std::move(draft.kernel)),
                           .parts = {{form.blocks, std::move(draft.bindings)}},
                           .dynamic_shared_bytes = context->dynamic_shared_bytes});
  return check_limits(step.launches.back(), plan.target);
}

absl::Status lower_in_two_rounds(const ir::Plan& plan, ir::Step& step) {
  const ir::Schedule& schedule = step.parts[0].schedule;
  for (const Context::Round round : {Context::Round::kFirst, Context::Round::kSecond}) {
    const bool only_merges =
        round == Context::Round::kSecond && schedule.kind == ir::Schedule::Kind::kReduce;
    const auto body = [round](Context& context) {
      context.round = round;
      lower_body(context);
    };
    BRAZE_RETURN_IF_ERROR(
        lower_kernel(plan, step.parts[0],
                     {only_merges ? "merged_blocks" : family(schedule), schedule.threads(),
                      only_merges ? schedule.row_tiles() : schedule.blocks()},
                     body, step));
  }
  return absl::OkStatus();
}

absl::Status lower_fused(const ir::Plan& plan, ir::Step& step) {
  const ir::Schedule& schedule = step.parts[0].schedule;
  if (schedule.has_two_rounds) return lower_in_two_rounds(plan, step);
  BRAZE_RETURN_IF_ERROR(
      lower_kernel(plan, step.parts[0],
                   {family(schedule), schedule.threads(), schedule.blocks(),
                    schedule.is_contraction() ? ir::kMaxPrefetchedBytes : kMaxEarlyBytes},
                   lower_body, step));
  if (!step.parts[0].group.sums_columns()) return absl::OkStatus();
  const int side = ColumnSums::merged_columns(plan.target);
  return lower_kernel(
      plan, ColumnSums::merging_part(step.parts[0]),
      {"merged_columns", side * side, ir::ceil_div(schedule.inner.extent, side)},
      [](Context& context) { ColumnSums(context).merge_blocks(); }, step);
}

absl::Status lower_loop(const ir::Plan& plan, ir::Step& step) {
  const ir::LoopKernel& kernel = *step.loop_kernel;
  ir::Part part;
  for (NodeId id = 0; id < plan.graph.size(); ++id) {
    if (plan.graph[id].op == Op::kParameter) part.group.inputs.push_back(id);
  }
  const bool is_tiled = !kernel.tile.empty();
  // Where all blocks are resident anyway, ptxas should not save registers by delaying loads.
  const int64_t resident = ir::ceil_div(kernel.blocks, plan.target.sm_count);
  if (kernel.steps_at_once > 1 && !kernel.is_staged &&
      resident * kernel.threads <= plan.target.tuning->loops.few_rows_per_sm) {
    part.schedule.min_blocks_per_sm = static_cast<int>(resident);
  }
  const auto body = [&](Context& context) {
    if (kernel.has_block_rows) return lower_block_rows(context, kernel);
    if (!is_tiled) return lower_recurrence(context, kernel);
    (context.simt ? lower_time_tiles : lower_cache_tiles)(context, kernel);
  };
  return lower_kernel(plan, part,
                      {is_tiled ? "time_tiles" : "recurrence", kernel.threads, kernel.blocks,
                       ir::kMaxPrefetchedBytes},
                      body, step);
}

}  // namespace

absl::Status lower(const ir::Plan& plan, ir::Step& step) {
  step.launches.clear();
  if (step.loop_kernel != nullptr) return lower_loop(plan, step);
  if (!step.parts.empty()) return lower_fused(plan, step);
  switch (ir::as_library(plan.graph[step.nodes.front()].op)) {
    case ir::LibraryOp::kGemm:
      lower_small_products(plan, step);
      return absl::OkStatus();
    case ir::LibraryOp::kSort:
      lower_sort(plan, step);
      return absl::OkStatus();
    case ir::LibraryOp::kSolver:
      lower_small_solver(plan, step);
      return absl::OkStatus();
    case ir::LibraryOp::kCustomKernel:
      lower_user_kernel(plan, step);
      return absl::OkStatus();
    case ir::LibraryOp::kReplaced:
    case ir::LibraryOp::kAttention:
    case ir::LibraryOp::kConvolution:
    case ir::LibraryOp::kFft:
    case ir::LibraryOp::kExchange:
    case ir::LibraryOp::kLoop:
      break;
  }
  return absl::InternalError("this library call has no kernel");
}

}  // namespace braze::codegen
