#include "runtime/gemm_batch.h"

#include <limits>

namespace braze::runtime {

GemmBatch::GemmBatch(const ir::Plan& plan, const ir::Step& step) : step_(step) {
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
  fix_places(plan);
}

void GemmBatch::fix_places(const ir::Plan& plan) {
  const auto place = [&](ir::NodeId operand, const ir::Layout& layout) {
    const ir::Place whole = plan.places[operand];
    return ir::Place{whole.buffer, whole.offset + layout.offset * ir::byte_size(shape_.input)};
  };
  for (size_t i = 0; i < gemms_.size(); ++i) {
    const ir::Gemm& gemm = gemms_[i];
    if (gemm.addend || gemm.bias || gemm.alpha.slot != ir::kNoSlot ||
        !gemm.a.moving_slots.empty() || !gemm.b.moving_slots.empty()) {
      return fixed_.clear();
    }
    const auto& operands = plan.graph[step_.nodes[i]].operands;
    fixed_.push_back({place(operands[0], gemm.a), place(operands[1], gemm.b),
                      plan.places[step_.nodes[i]], gemm.alpha.coefficient});
  }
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
  std::vector<GemmArguments> all;
  all.reserve(gemms_.size());
  const auto at = [&](ir::Place place) {
    return reinterpret_cast<std::byte*>(frame.buffers[place.buffer] + place.offset);
  };
  for (const auto& [a, b, result, alpha] : fixed_) {
    all.push_back({.first = {at(a), at(b), at(result), at(result)}, .alpha = alpha});
  }
  if (!all.empty()) return all;
  const auto start = [&](ir::NodeId operand, const ir::Layout& layout, ir::DType dtype) {
    return frame.address(operand) + layout.start(frame.scalars) * ir::byte_size(dtype);
  };
  for (size_t i = 0; i < gemms_.size(); ++i) {
    const ir::Gemm& gemm = gemms_[i];
    const auto& operands = frame.plan.graph[step_.nodes[i]].operands;
    std::byte* result = frame.address(step_.nodes[i]);
    std::byte* addend = gemm.addend
                            ? start(operands[ir::Gemm::kAddendOperand], *gemm.addend, shape_.output)
                            : result;
    all.push_back({.first = {.a = start(operands[0], gemm.a, shape_.input),
                             .b = start(operands[1], gemm.b, shape_.input),
                             .addend = addend,
                             .result = result},
                   .bias = gemm.bias ? start(operands.back(), *gemm.bias, shape_.output) : nullptr,
                   .alpha = gemm.alpha.value(frame.scalars),
                   .beta = gemm.addend ? gemm.beta.value(frame.scalars) : 0});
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
