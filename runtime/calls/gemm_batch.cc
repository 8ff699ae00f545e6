#include "runtime/calls/gemm_batch.h"

#include <limits>

namespace braze::runtime {

GemmBatch::GemmBatch(const ir::Plan& plan, const ir::Step& step) {
  for (const ir::NodeId id : step.nodes) gemms_.push_back(ir::Gemm::of(plan.graph[id]));
  const ir::Gemm& gemm = first_node();
  const ir::Node& node = plan.graph[step.nodes.front()];
  const int64_t m = node.type.shape[node.type.rank() - 2];
  const int64_t n = node.type.shape.back();
  shape_ = {
      .m = m,
      .n = n,
      .k = gemm.k,
      .a = *ir::matrix_order(m, gemm.k, gemm.a.strides),
      .b = *ir::matrix_order(gemm.k, n, gemm.b.strides),
      .addend_leading = gemm.addend ? ir::matrix_order(m, n, gemm.addend->strides)->leading : n,
      .input = plan.graph[node.operands[0]].type.dtype,
      .output = node.type.dtype};

  std::vector<ir::BatchLevel> levels = ir::batch_levels(node.type.shape, gemm);
  if (!levels.empty() && merge_into_rows(levels.back())) levels.pop_back();
  const int64_t input = ir::byte_size(shape_.input);
  const int64_t output = ir::byte_size(shape_.output);
  shape_.levels.resize(levels.size());
  for (size_t i = levels.size(); i-- > 0;) {
    const int64_t result = shape_.per_node * shape_.m * n * output;
    shape_.levels[i] = {.count = levels[i].count,
                        .a = levels[i].a * input,
                        .b = levels[i].b * input,
                        .addend = gemm.addend ? levels[i].addend * output : result,
                        .result = result};
    shape_.per_node *= levels[i].count;
  }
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

// Batches that share b, and whose rows follow on from each other, are one taller product.
bool GemmBatch::merge_into_rows(const ir::BatchLevel& level) {
  const int64_t m = shape_.m;
  const int64_t rows = m * level.count;
  if (level.b != 0 || rows > std::numeric_limits<int32_t>::max()) return false;
  const auto taller = [&](const ir::Layout& layout, int64_t columns,
                          int64_t batch_stride) -> std::optional<ir::MatrixOrder> {
    const int64_t row_stride = m == 1 ? batch_stride : layout.strides[layout.strides.size() - 2];
    if (batch_stride != m * row_stride) return std::nullopt;
    return ir::matrix_order(rows, columns, {row_stride, layout.strides.back()});
  };
  const ir::Gemm& gemm = first_node();
  const std::optional<ir::MatrixOrder> a = taller(gemm.a, shape_.k, level.a);
  if (!a) return false;
  if (gemm.addend) {
    const std::optional<ir::MatrixOrder> addend = taller(*gemm.addend, shape_.n, level.addend);
    if (!addend || addend->transposed) return false;
    shape_.addend_leading = addend->leading;
  }
  shape_.a = *a;
  shape_.m = rows;
  return true;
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
  for (size_t i = shape_.levels.size(); i-- > 0;) {
    const Level& level = shape_.levels[i];
    const int64_t position = index % level.count;
    index /= level.count;
    first.a += position * level.a;
    first.b += position * level.b;
    first.addend += position * level.addend;
    first.result += position * level.result;
  }
  return first;
}

}  // namespace braze::runtime
