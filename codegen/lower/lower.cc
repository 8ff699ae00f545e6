#include "codegen/lower/lower.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "codegen/lower/cleanup.h"
#include "codegen/lower/schedules.h"
#include "codegen/lower/stores.h"

namespace braze::codegen {
namespace {

constexpr size_t kOpsInName = 3;
// CUDA's limit on the shared memory that a kernel declares.
constexpr int64_t kMaxStaticSharedBytes = 48 << 10;

// The reductions and scans, then the costliest operations.
std::string kernel_name(const ir::Graph& graph, const ir::Step& step) {
  std::vector<Op> ops;
  for (const NodeId id : step.nodes) {
    const Op op = graph[id].op;
    if (info(op).cost > 0 && std::ranges::count(ops, op) == 0) ops.push_back(op);
  }
  std::ranges::stable_sort(ops, std::greater(), [](Op op) {
    return std::pair(kind(op) >= ir::OpKind::kScatter, info(op).cost);
  });
  std::string name(family(step.parts[0].schedule));
  if (ops.empty()) return name + "_copy";
  ops.resize(std::min(ops.size(), kOpsInName));
  for (const Op op : ops) absl::StrAppend(&name, "_", std::string(ir::name(op)));
  return name;
}

std::vector<std::pair<NodeId, NodeId>> possible_overwrites(const Context& context) {
  // A spare thread may read an element that is being overwritten, and take it for a bad index.
  if (context.can_fault) return {};
  std::vector<std::pair<NodeId, NodeId>> pairs;
  for (const ir::Member& member : context.group.members) {
    const ir::Node& node = context.graph[member.node];
    if (!member.stored || member.writes_in_place || node.op == Op::kPiece ||
        is_row_valued(context.graph, member)) {
      continue;
    }
    for (const NodeId input : context.group.pointwise_inputs) {
      if (byte_size(context.graph[input].type.dtype) == byte_size(node.type.dtype)) {
        pairs.emplace_back(member.node, input);
      }
    }
  }
  return pairs;
}

void lower_body(Context& context) {
  switch (context.schedule.kind) {
    case ir::Schedule::Kind::kElementwise:
      return lower_elementwise(context);
    case ir::Schedule::Kind::kReduce:
      return lower_reduction(context);
    case ir::Schedule::Kind::kScan:
      return lower_scan(context);
  }
}

absl::Status check_limits(const ir::Step& step, const ir::Target& target) {
  const ir::Kernel& kernel = *step.kernel;
  if (std::ssize(kernel.arguments) * int64_t{sizeof(ir::Bits)} > target.max_argument_bytes) {
    return absl::OutOfRangeError(absl::StrCat("a kernel would need ", kernel.arguments.size(),
                                              " arguments, which the device cannot pass"));
  }
  int64_t bytes = 0;
  for (const ir::SharedArray& array : kernel.shared) {
    bytes += ir::round_up(array.elements * byte_size(array.dtype), ir::kMaxAlignment);
  }
  if (bytes > kMaxStaticSharedBytes ||
      bytes + step.dynamic_shared_bytes > target.shared_bytes_per_block) {
    return absl::OutOfRangeError("a kernel would need more shared memory than the device has");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status lower(const ir::Plan& plan, ir::Step& step) {
  ir::Part& part = step.parts[0];
  std::optional<Context> context;
  for (const DType index_type : {DType::kI32, DType::kI64}) {
    lower_body(context.emplace(plan, part, index_type));
    if (!context->addressing.overflowed()) break;
  }
  part.blocks = part.schedule.blocks();
  part.may_overwrite = possible_overwrites(*context);
  step.scratch_bytes = context->scratch_bytes;
  step.blocks_wait = context->blocks_wait;
  step.dynamic_shared_bytes = context->dynamic_shared_bytes;

  Builder::Draft draft = std::move(context->b).finish();
  clean_up(draft, plan.target.is_gpu());
  draft.kernel.name = kernel_name(plan.graph, step);
  draft.kernel.threads = part.schedule.threads();
  draft.kernel.min_blocks_per_sm = part.schedule.min_blocks_per_sm;
  part.bindings = std::move(draft.bindings);
  step.kernel = std::make_shared<const ir::Kernel>(std::move(draft.kernel));
  return check_limits(step, plan.target);
}

}  // namespace braze::codegen
