#include "passes/route/cuda/attention.h"

#include <algorithm>

#include "ir/attributes.h"
#include "ir/library/attention.h"
#include "passes/route/attention_pattern.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::NodeId;
using ir::Op;

// The limits of cuDNN's fused attention. It reads 16 bytes at a time.

constexpr int64_t kAlignedHalves = 8;

constexpr int64_t kLargestGridSide = 65535;  // batches and heads each take an axis of the grid
constexpr int64_t kMostElements = (int64_t{1} << 31) - 1;

// [batch..., rows, columns] as [batch, heads, rows, columns].
Dims four_axes(Dims shape) {
  if (shape.size() < 4) shape.insert(shape.begin(), 4 - shape.size(), 1);
  const size_t leading = shape.size() - 3;
  return {ir::product(absl::MakeConstSpan(shape).first(leading)), shape[leading],
          shape[leading + 1], shape[leading + 2]};
}

bool is_within_limits(const Dims& queries, const Dims& values, const ir::Target& target) {
  const auto fits = [&](int64_t head) {
    return head % kAlignedHalves == 0 && head <= target.libraries.largest_attention_head &&
           queries[0] * queries[1] * std::max(queries[2], values[2]) * head <= kMostElements;
  };
  return fits(queries[3]) && fits(values[3]) &&
         std::max(queries[0], queries[1]) <= kLargestGridSide;
}

// Whether the node starts on 16 bytes when it is stored. A reshape shares its operand's place.
bool is_aligned(const ir::Graph& graph, NodeId id) {
  while (graph[id].op == Op::kReshape) id = graph[id].operands[0];
  return graph[id].op != Op::kParameter ||
         ir::parameter_info(graph[id]).alignment == ir::kMaxAlignment;
}

// Rows are contiguous and aligned. Keys and values may be shared by all heads.
std::optional<StridedView> head_operand(Replacement& out, NodeId id, bool may_share) {
  const NodeId heads = out.reshape(id, four_axes(out.type(id).shape));
  return find_operand(out.graph(), heads, [&](const StridedView& view) {
    const Dims& strides = view.layout.strides;
    for (int axis = 0; axis < 3; ++axis) {
      const bool may_repeat = view.shape[axis] == 1 || (axis == 1 && may_share);
      if (strides[axis] % kAlignedHalves != 0 || (strides[axis] == 0 && !may_repeat)) return false;
    }
    return strides[3] == 1 && view.multiple % kAlignedHalves == 0 &&
           out.graph()[view.base].type.size() <= kMostElements &&
           is_aligned(out.graph(), view.base);
  });
}

}  // namespace

bool has_attention_library(const Machine& machine) {
  return machine.target.libraries.largest_attention_head > 0 &&
         machine.can_call(ir::OptionalCall::kAttention);
}

NodeId call_attention_library(Replacement& out, const AttentionOperands& operands,
                              const Logits& logits, const Machine& machine) {
  ir::Type result = out.type(operands.queries);
  const Dims queries = four_axes(result.shape);
  const Dims values = four_axes(out.type(operands.values).shape);
  if (std::min(queries[2], values[2]) < machine.target.tuning->matrices.least_library_length ||
      !is_within_limits(queries, values, machine.target)) {
    return ir::kNoNode;
  }
  const std::optional<StridedView> q = head_operand(out, operands.queries, false);
  const std::optional<StridedView> k = head_operand(out, operands.keys, true);
  const std::optional<StridedView> v = head_operand(out, operands.values, true);
  if (!q || !k || !v || !has_attention_library(machine)) return ir::kNoNode;
  const ir::Attention attention{.keys = values[2],
                                .head_size = queries[3],
                                .q = q->layout,
                                .k = k->layout,
                                .v = v->layout,
                                .scale = logits.scale,
                                .causal = logits.is_causal};
  result.shape.back() = values[3];
  return out.reshape(out.add({.op = Op::kAttention,
                              .type = {result.dtype, four_axes(result.shape)},
                              .operands = {q->base, k->base, v->base},
                              .attributes = attention.attributes()}),
                     result.shape);
}

}  // namespace braze::passes
