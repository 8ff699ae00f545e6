#include "ir/library/gemm.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "ir/library/attributes.h"
#include "support/status.h"

namespace braze::ir {
namespace {

// Batches that share b, and whose rows follow on from each other, are one taller product.
bool merge_into_rows(GemmShape& shape, const Gemm& gemm, const BatchLevel& level) {
  const int64_t m = shape.m;
  const int64_t rows = m * level.count;
  if (level.b != 0 || rows > std::numeric_limits<int32_t>::max()) return false;
  const auto taller = [&](const Layout& layout, int64_t columns,
                          int64_t batch_stride) -> std::optional<MatrixOrder> {
    const int64_t row_stride = m == 1 ? batch_stride : layout.strides[layout.strides.size() - 2];
    if (batch_stride != m * row_stride) return std::nullopt;
    return matrix_order(rows, columns, {row_stride, layout.strides.back()});
  };
  const std::optional<MatrixOrder> a = taller(gemm.a, shape.k, level.a);
  if (!a) return false;
  if (gemm.addend) {
    const std::optional<MatrixOrder> addend = taller(*gemm.addend, shape.n, level.addend);
    if (!addend || addend->transposed) return false;
    shape.addend_leading = addend->leading;
  }
  shape.a = *a;
  shape.m = rows;
  return true;
}

bool is_known(Activation activation) {
  switch (activation) {
    case Activation::kNone:
    case Activation::kGeluTanh:
      return true;
  }
  return false;
}

}  // namespace

Gemm Gemm::of(const Node& node) { return *read_attributes<Gemm>(node); }
Dims Gemm::attributes() const { return write_attributes(*this); }

std::vector<BatchLevel> batch_levels(const Dims& shape, const Gemm& gemm) {
  std::vector<BatchLevel> levels;
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    BatchLevel level{.count = shape[axis],
                     .a = gemm.a.strides[axis],
                     .b = gemm.b.strides[axis],
                     .addend = gemm.addend ? gemm.addend->strides[axis] : 0};
    if (level.count == 1) continue;
    if (!levels.empty() && levels.back().a == level.a * level.count &&
        levels.back().b == level.b * level.count &&
        levels.back().addend == level.addend * level.count) {
      level.count *= levels.back().count;
      levels.pop_back();
    }
    levels.push_back(level);
  }
  return levels;
}

GemmShape GemmShape::of(const Graph& graph, const Node& node) {
  const Gemm gemm = Gemm::of(node);
  const int64_t m = node.type.shape[node.type.rank() - 2];
  const int64_t n = node.type.shape.back();
  GemmShape shape = {
      .m = m,
      .n = n,
      .k = gemm.k,
      .a = *matrix_order(m, gemm.k, gemm.a.strides),
      .b = *matrix_order(gemm.k, n, gemm.b.strides),
      .addend_leading = gemm.addend ? matrix_order(m, n, gemm.addend->strides)->leading : n,
      .input = graph[node.operands[0]].type.dtype,
      .output = node.type.dtype};
  std::vector<BatchLevel> levels = batch_levels(node.type.shape, gemm);
  if (!levels.empty() && merge_into_rows(shape, gemm, levels.back())) levels.pop_back();
  shape.levels.resize(levels.size());
  for (size_t i = levels.size(); i-- > 0;) {
    const int64_t result = shape.per_node * shape.m * n;
    shape.levels[i] = {.count = levels[i].count,
                       .a = levels[i].a,
                       .b = levels[i].b,
                       .addend = gemm.addend ? levels[i].addend : result,
                       .result = result};
    shape.per_node *= levels[i].count;
  }
  return shape;
}

absl::Status verify_matmul(const Graph& graph, const Node& node) {
  const auto& [dtype, shape] = node.type;
  const Type& a = graph[node.operands[0]].type;
  const Type& b = graph[node.operands[1]].type;
  BRAZE_RETURN_IF_ERROR(require(node.attributes.size() <= 1, "the number of attributes is wrong"));
  BRAZE_RETURN_IF_ERROR(
      require(a.dtype == dtype && b.dtype == dtype, "the result's dtype is not the operand's"));
  BRAZE_RETURN_IF_ERROR(require(!is_float8(dtype), "8-bit floats must be converted first"));
  const int rank = node.type.rank();
  BRAZE_RETURN_IF_ERROR(
      require(rank >= 2 && a.rank() == rank && b.rank() == rank &&
                  a.shape == with_matrix(shape, shape[rank - 2], a.shape.back()) &&
                  b.shape == with_matrix(shape, b.shape[rank - 2], shape.back()),
              "the result's shape is wrong"));
  return require(a.shape.back() == b.shape[rank - 2], "the inner sizes differ");
}

absl::Status verify_gemm(const Graph& graph, const Node& node) {
  const std::optional<Gemm> gemm = read_attributes<Gemm>(node);
  BRAZE_RETURN_IF_ERROR(
      require(gemm && is_known(gemm->activation), "the attributes describe no product"));
  BRAZE_RETURN_IF_ERROR(
      require(node.type.rank() >= 2 &&
                  node.operands.size() == 2U + gemm->addend.has_value() + gemm->bias.has_value(),
              "the rank or the number of operands is wrong"));
  const Dims& shape = node.type.shape;
  const int64_t m = shape[shape.size() - 2];
  const int64_t n = shape.back();
  const int64_t k = gemm->k;
  BRAZE_RETURN_IF_ERROR(
      require(is_library_extent(m) && is_library_extent(n) && is_library_extent(k),
              "an extent is out of range"));

  const DType dtype = node.type.dtype;
  BRAZE_RETURN_IF_ERROR(require(!is_float8(dtype), "8-bit floats must be converted first"));
  const DType given = graph[node.operands[0]].type.dtype;
  const DType input = dtype == DType::kF32 && is_half(given) ? given : dtype;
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

std::string describe_gemm(const Graph& /*graph*/, const Node& node) {
  const Gemm gemm = Gemm::of(node);
  const int64_t m = node.type.shape[node.type.rank() - 2];
  const int64_t n = node.type.shape.back();
  const int64_t count = node.type.size() / (m * n);
  std::string text = absl::StrCat("[", m, ",", gemm.k, "] by [", gemm.k, ",", n, "]");
  if (count > 1) absl::StrAppend(&text, ", ", count, " times");
  if (gemm.tf32) text += ", in TF32";
  if (!gemm.alpha.is_one()) text += ", scaled";
  if (gemm.addend) text += ", accumulated";
  if (gemm.bias) text += ", plus a bias";
  if (gemm.activation == Activation::kGeluTanh) text += ", then GELU";
  return text;
}

int overwritable_addend(const Node& node) {
  if (!Gemm::of(node).whole_addend) return -1;
  const NodeId addend = node.operands[Gemm::kAddendOperand];
  return std::ranges::count(node.operands, addend) == 1 ? Gemm::kAddendOperand : -1;
}

}  // namespace braze::ir
