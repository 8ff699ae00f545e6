// The verifier's rules for library nodes.
#include <limits>

#include "absl/numeric/int128.h"
#include "ir/library/attributes.h"
#include "ir/library/library.h"
#include "support/status.h"

namespace braze::ir {
namespace {

absl::Status require(bool holds, const char* otherwise) {
  return holds ? absl::OkStatus() : absl::InvalidArgumentError(otherwise);
}

bool is_slot(const Graph& graph, int64_t slot) {
  return slot >= 0 && slot < std::ssize(graph.scalars);
}
bool is_extent(int64_t extent) {
  return extent > 0 && extent <= std::numeric_limits<int32_t>::max();
}

absl::Status verify_factor(const Graph& graph, const Factor& factor) {
  return require(factor.slot == kNoSlot || (is_slot(graph, factor.slot) && is_float(factor.dtype) &&
                                            factor.dtype <= DType::kF64),
                 "a factor names no float scalar");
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

absl::Status verify_view(const Graph& graph, NodeId operand, DType dtype, const Layout& layout,
                         const Dims& shape) {
  BRAZE_RETURN_IF_ERROR(require(graph[operand].type.dtype == dtype, "the dtypes differ"));
  return require(is_inside(graph, layout, shape, graph[operand].type),
                 "a layout reaches outside its operand");
}

Dims with_matrix(Dims shape, int64_t rows, int64_t columns) {
  shape[shape.size() - 2] = rows;
  shape.back() = columns;
  return shape;
}

absl::Status verify_gemm(const Graph& graph, const Node& node) {
  const std::optional<Gemm> gemm = read_attributes<Gemm>(node);
  BRAZE_RETURN_IF_ERROR(require(gemm && gemm->activation <= Activation::kGeluTanh,
                                "the attributes describe no product"));
  BRAZE_RETURN_IF_ERROR(
      require(node.type.rank() >= 2 &&
                  node.operands.size() == 2U + gemm->addend.has_value() + gemm->bias.has_value(),
              "the rank or the number of operands is wrong"));
  const Dims& shape = node.type.shape;
  const int64_t m = shape[shape.size() - 2];
  const int64_t n = shape.back();
  const int64_t k = gemm->k;
  BRAZE_RETURN_IF_ERROR(
      require(is_extent(m) && is_extent(n) && is_extent(k), "an extent is out of range"));

  const DType dtype = node.type.dtype;
  const bool widens = dtype == DType::kF32 && graph[node.operands[0]].type.dtype == DType::kBF16;
  const DType input = widens ? DType::kBF16 : dtype;
  BRAZE_RETURN_IF_ERROR(
      verify_view(graph, node.operands[0], input, gemm->a, with_matrix(shape, m, k)));
  BRAZE_RETURN_IF_ERROR(
      verify_view(graph, node.operands[1], input, gemm->b, with_matrix(shape, k, n)));
  BRAZE_RETURN_IF_ERROR(
      require(matrix_order(m, k, gemm->a.strides) && matrix_order(k, n, gemm->b.strides),
              "a layout is no matrix"));
  if (gemm->addend) {
    BRAZE_RETURN_IF_ERROR(
        verify_view(graph, node.operands[Gemm::kAddendOperand], dtype, *gemm->addend, shape));
    const std::optional<MatrixOrder> order = matrix_order(m, n, gemm->addend->strides);
    BRAZE_RETURN_IF_ERROR(require(order && !order->transposed, "the addend does not lie in rows"));
  }
  if (gemm->bias) {
    BRAZE_RETURN_IF_ERROR(require(gemm->bias->strides == Dims{1}, "the bias is not contiguous"));
    BRAZE_RETURN_IF_ERROR(verify_view(graph, node.operands.back(), dtype, *gemm->bias, {n}));
  }
  BRAZE_RETURN_IF_ERROR(verify_factor(graph, gemm->alpha));
  return verify_factor(graph, gemm->beta);
}

absl::Status verify_attention(const Graph& graph, const Node& node) {
  const std::optional<Attention> attention = read_attributes<Attention>(node);
  BRAZE_RETURN_IF_ERROR(
      require(attention && is_extent(attention->keys) && is_extent(attention->head_size),
              "the attributes describe no attention"));
  BRAZE_RETURN_IF_ERROR(require(node.type.rank() == 4 && is_half(node.type.dtype) &&
                                    (node.operands.size() == 3 || node.operands.size() == 4),
                                "the type or the number of operands is wrong"));
  const auto& [dtype, shape] = node.type;
  BRAZE_RETURN_IF_ERROR(verify_view(graph, node.operands[0], dtype, attention->q,
                                    with_matrix(shape, shape[2], attention->head_size)));
  BRAZE_RETURN_IF_ERROR(verify_view(graph, node.operands[1], dtype, attention->k,
                                    with_matrix(shape, attention->keys, attention->head_size)));
  BRAZE_RETURN_IF_ERROR(verify_view(graph, node.operands[2], dtype, attention->v,
                                    with_matrix(shape, attention->keys, shape[3])));
  if (node.operands.size() > Attention::kBiasOperand) {
    const Dims& bias = graph[node.operands[Attention::kBiasOperand]].type.shape;
    BRAZE_RETURN_IF_ERROR(require(bias.size() == 4 && (bias[0] == 1 || bias[0] == shape[0]) &&
                                      (bias[1] == 1 || bias[1] == shape[1]) &&
                                      bias[2] == shape[2] && bias[3] == attention->keys,
                                  "the bias does not fit the scores"));
  }
  return verify_factor(graph, attention->scale);
}

absl::Status verify_solver(const Graph& graph, const Node& node) {
  const Type& a = graph[node.operands[0]].type;
  BRAZE_RETURN_IF_ERROR(require(node.attributes.empty() && a.rank() >= 2 && !is_half(a.dtype),
                                "a solver takes f32 or f64 matrices and no attributes"));
  const SolverSize size = SolverSize::of(a);
  const bool fits = node.op == Op::kQr ||
                    (node.op == Op::kSvd ? size.rows >= size.columns : size.rows == size.columns);
  BRAZE_RETURN_IF_ERROR(require(fits && is_extent(size.rows) && is_extent(size.columns),
                                "the matrix has the wrong shape"));
  Type expected = a;
  if (node.op == Op::kSolve) {
    const Type& b = graph[node.operands[1]].type;
    BRAZE_RETURN_IF_ERROR(require(b.rank() == a.rank(), "the ranks differ"));
    expected.shape[a.rank() - 2] = b.shape[a.rank() - 2];
    BRAZE_RETURN_IF_ERROR(require(b == expected, "the right-hand sides do not fit the matrix"));
  } else if (node.op == Op::kDeterminant) {
    expected.shape.resize(a.rank() - 2);
  } else if (node.op != Op::kCholesky) {
    expected.shape = {size.packed_size(node.op)};
  }
  return require(node.type == expected, "the result has the wrong type");
}

}  // namespace

absl::Status verify_library_node(const Graph& graph, const Node& node) {
  if (node.op == Op::kGemm) return verify_gemm(graph, node);
  if (node.op == Op::kAttention) return verify_attention(graph, node);
  return verify_solver(graph, node);
}

}  // namespace braze::ir
