#include "ir/library/layout.h"

#include <limits>

#include "absl/numeric/int128.h"
#include "support/status.h"

namespace braze::ir {
namespace {

bool is_slot(const Graph& graph, int64_t slot) {
  return slot >= 0 && slot < std::ssize(graph.scalars);
}
// Whether a view of this shape stays within the operand, in this run.
bool is_inside(const Graph& graph, const Layout& layout, const Dims& shape, const Type& operand) {
  if (layout.strides.size() != shape.size() ||
      layout.moving_slots.size() != layout.moving_strides.size()) {
    return false;
  }
  absl::int128 first = layout.offset;
  for (size_t i = 0; i < layout.moving_slots.size(); ++i) {
    if (!is_slot(graph, layout.moving_slots[i])) return false;
    const Bits position = graph.scalars[layout.moving_slots[i]];
    if (position > static_cast<Bits>(kMaxElements)) return false;
    first += absl::int128(position) * layout.moving_strides[i];
  }
  absl::int128 last = first;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (layout.strides[axis] < 0) return false;
    last += absl::int128(shape[axis] - 1) * layout.strides[axis];
  }
  return first >= 0 && last < operand.size();
}

}  // namespace

int64_t Layout::start(absl::Span<const Bits> scalars) const {
  int64_t result = offset;
  for (size_t i = 0; i < moving_slots.size(); ++i) {
    result += static_cast<int64_t>(scalars[moving_slots[i]]) * moving_strides[i];
  }
  return result;
}

Dims dense_strides(absl::Span<const int64_t> shape) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

std::optional<MatrixOrder> matrix_order(int64_t rows, int64_t columns,
                                        absl::Span<const int64_t> strides) {
  const int64_t row_stride = strides[strides.size() - 2];
  const int64_t column_stride = strides.back();
  std::optional<MatrixOrder> order;
  if ((columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns)) {
    order = {.transposed = false, .leading = rows == 1 ? columns : row_stride};
  } else if ((rows == 1 || row_stride == 1) && (columns == 1 || column_stride >= rows)) {
    order = {.transposed = true, .leading = columns == 1 ? rows : column_stride};
  }
  if (order && order->leading > std::numeric_limits<int32_t>::max()) return std::nullopt;
  return order;
}

Dims with_matrix(Dims shape, int64_t rows, int64_t columns) {
  shape[shape.size() - 2] = rows;
  shape.back() = columns;
  return shape;
}

absl::Status require(bool holds, const char* otherwise) {
  return holds ? absl::OkStatus() : absl::InvalidArgumentError(otherwise);
}

bool is_library_extent(int64_t extent) {
  return extent > 0 && extent <= std::numeric_limits<int32_t>::max();
}

absl::Status verify_factor(const Graph& graph, const Factor& factor) {
  return require(factor.slot == kNoSlot || (is_slot(graph, factor.slot) && is_known(factor.dtype) &&
                                            is_float(factor.dtype)),
                 "a factor names no float scalar");
}

absl::Status verify_view(const Graph& graph, NodeId operand, DType dtype, const Layout& layout,
                         const Dims& shape) {
  BRAZE_RETURN_IF_ERROR(require(graph[operand].type.dtype == dtype, "the dtypes differ"));
  return require(is_inside(graph, layout, shape, graph[operand].type),
                 "a layout reaches outside its operand");
}

}  // namespace braze::ir
