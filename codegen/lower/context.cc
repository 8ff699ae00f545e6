#include "codegen/lower/context.h"

#include <algorithm>

#include "ir/attributes.h"

namespace braze::codegen {
namespace {

using Bound = ir::Binding::Kind;
using Role = ir::Argument::Kind;

int widest_access(const Context& context, DType dtype, int alignment = ir::kMaxAlignment) {
  return context.simt ? std::max(1, alignment / byte_size(dtype)) : 1;
}

// A CPU lane reads the rows of a transposed operand together. See cpu/bundles.h.
int neighbouring_rows(const Context& context) {
  if (context.simt || context.schedule.kind != ir::Schedule::Kind::kElementwise) return 1;
  int width = 1;
  for (const ir::Tile& tile : context.schedule.rows) width = std::max(width, tile.vector_width);
  return width;
}

Memory coherent(Builder& b, std::string_view name, DType dtype, ir::Binding binding) {
  return {b.argument(name, Role::kOutput, dtype, binding), dtype, ir::Space::kCoherent};
}

}  // namespace

Context::Context(const ir::Plan& whole, const ir::Part& part, DType index_type)
    : plan(whole),
      graph(whole.graph),
      group(part.group),
      schedule(part.schedule),
      target(whole.target),
      simt(whole.target.is_simt()),
      warp_size(whole.target.warp_size),
      addressing(b, index_type),
      pool(addressing.pool()) {}

Memory Context::input(NodeId id) {
  const ir::Node& node = graph[id];
  const int alignment = ir::alignment_of(graph, id);
  return {.target = b.argument("in", Role::kInput, node.type.dtype, {Bound::kBuffer, id}),
          .dtype = node.type.dtype,
          .space = std::ranges::count(schedule.matrix.read_once, id) > 0 ? ir::Space::kStreamed
                                                                         : ir::Space::kGlobal,
          .width = widest_access(*this, node.type.dtype, alignment),
          .neighbours = neighbouring_rows(*this)};
}

Memory Context::output(NodeId id) {
  const DType dtype = graph[id].type.dtype;
  return {.target = b.argument("out", Role::kOutput, dtype, {Bound::kBuffer, id}),
          .dtype = dtype,
          .width = widest_access(*this, dtype)};
}

Memory Context::scratch(std::string_view name, DType dtype, int64_t elements) {
  addressing.must_hold(elements);
  const int64_t start = scratch_bytes;
  scratch_bytes += ir::round_up(elements * byte_size(dtype), ir::kMaxAlignment);
  Memory memory = coherent(b, name, dtype, {Bound::kScratch, start});
  if (!target.blocks_cooperate || round != Round::kOnly) memory.space = ir::Space::kGlobal;
  return memory;
}

Memory Context::arrival_counters() {
  return coherent(b, "counters", DType::kU32, {Bound::kArrivalCounters});
}

Memory Context::fault_flag(NodeId id) {
  const auto check = std::ranges::lower_bound(plan.checks, id) - plan.checks.begin();
  return coherent(b, "fault", DType::kI32, {Bound::kFault, check});
}

Memory Context::shared(std::string_view name, DType dtype, int64_t elements) {
  return {b.shared_array(name, dtype, elements), dtype, ir::Space::kShared,
          widest_access(*this, dtype)};
}

}  // namespace braze::codegen
