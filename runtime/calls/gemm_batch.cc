#include "runtime/calls/gemm_batch.h"

#include <cstring>

#include <limits>

namespace braze::runtime {

GemmBatch::GemmBatch(const ir::Plan& plan, const ir::Step& step)
    : shape_(ir::GemmShape::of(plan.graph, plan.graph[step.nodes.front()])) {
  for (const ir::NodeId id : step.nodes) gemms_.push_back(ir::Gemm::of(plan.graph[id]));
  for (size_t i = 0; i < gemms_.size(); ++i) {
    recipes_.push_back(recipe_for(plan, step.nodes[i], gemms_[i]));
  }
}

GemmBatch::Recipe GemmBatch::recipe_for(const ir::Plan& plan, ir::NodeId id, const ir::Gemm& gemm) {
  const auto start = [&](ir::NodeId operand, const ir::Layout& layout) -> Start {
    const auto [buffer, offset] = plan.places[operand];
    const int bytes = ir::byte_size(plan.graph[operand].type.dtype);
    if (!layout.moving_slots.empty()) return {buffer, bytes, offset, &layout};
    return {buffer, bytes, offset + layout.offset * bytes};
  };
  const auto& operands = plan.graph[id].operands;
  const Start result = {.buffer = plan.places[id].buffer, .offset = plan.places[id].offset};
  return {.a = start(operands[0], gemm.a),
          .b = start(operands[1], gemm.b),
          .addend = gemm.addend ? start(operands[ir::Gemm::kAddendOperand], *gemm.addend) : result,
          .result = result,
          .bias = gemm.bias ? start(operands.back(), *gemm.bias) : Start(),
          .alpha = gemm.alpha,
          .beta = gemm.addend ? gemm.beta : ir::Factor{.coefficient = 0}};
}

inline std::byte* GemmBatch::Start::address(const CallFrame& frame) const {
  if (buffer < 0) return nullptr;
  const int64_t moved = moving == nullptr ? 0 : moving->start(frame.scalars) * element_bytes;
  return reinterpret_cast<std::byte*>(frame.buffers[buffer] + offset + moved);
}

std::vector<GemmArguments> GemmBatch::arguments(const CallFrame& frame) const {
  std::vector<GemmArguments> all(recipes_.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const auto& [a, b, addend, result, bias, alpha, beta] = recipes_[i];
    all[i] = {{a.address(frame), b.address(frame), addend.address(frame), result.address(frame)},
              bias.address(frame),
              alpha.value(frame.scalars),
              beta.value(frame.scalars)};
  }
  return all;
}

GemmMatrices GemmBatch::locate(GemmMatrices first, int64_t index) const {
  const int64_t input = ir::byte_size(shape_.input);
  const int64_t output = ir::byte_size(shape_.output);
  for (size_t i = shape_.levels.size(); i-- > 0;) {
    const ir::GemmShape::Level& level = shape_.levels[i];
    const int64_t position = index % level.count;
    index /= level.count;
    first.a += position * level.a * input;
    first.b += position * level.b * input;
    first.addend += position * level.addend * output;
    first.result += position * level.result * output;
  }
  return first;
}

void start_from_addend(const GemmMatrices& matrices, const ir::GemmShape& shape) {
  if (matrices.addend == matrices.result) return;
  const int64_t bytes = byte_size(shape.output);
  for (int64_t row = 0; row < shape.m; ++row) {
    std::memcpy(matrices.result + row * shape.n * bytes,
                matrices.addend + row * shape.addend_leading * bytes, shape.n * bytes);
  }
}

}  // namespace braze::runtime
