#include "ir/library/library.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "ir/custom.h"
#include "ir/library/attributes.h"
#include "ir/library/sorting.h"

namespace braze::ir {
namespace {

std::string describe_gemm(const Node& node) {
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

std::string describe_attention(const Node& node) {
  const Attention attention = Attention::of(node);
  return absl::StrCat(node.type.shape[2], " queries, ", attention.keys, " keys, head size ",
                      attention.head_size, attention.causal ? ", causal" : "",
                      node.operands.size() > Attention::kBiasOperand ? ", masked" : "");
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

Attention Attention::of(const Node& node) { return *read_attributes<Attention>(node); }
Dims Attention::attributes() const { return write_attributes(*this); }

SolverSize SolverSize::of(const Type& operand) {
  const size_t batch_rank = operand.shape.size() - 2;
  return {.batch = product(absl::MakeConstSpan(operand.shape).first(batch_rank)),
          .rows = operand.shape.back(),
          .columns = operand.shape[batch_rank]};
}

int64_t SolverSize::packed_size(Op op) const {
  const int64_t matrix = rows * columns;
  if (op == Op::kQr) return batch * (matrix + rows * std::min(rows, columns));
  if (op == Op::kSvd) return batch * (matrix + columns * columns + columns);
  return batch * (matrix + columns);
}

std::string_view fault_text(Op op) {
  switch (op) {
    case Op::kSolve:
      return "the matrix is singular";
    case Op::kCholesky:
      return "the matrix is not positive definite";
    case Op::kSvd:
    case Op::kEigh:
      return "the decomposition did not converge";
    default:
      return "";
  }
}

std::string describe_library_node(const Graph& graph, const Node& node) {
  if (node.op == Op::kGemm) return describe_gemm(node);
  if (node.op == Op::kAttention) return describe_attention(node);
  if (node.op == Op::kCustomKernel) return custom_source(node.attributes[0]).name;
  if (is_sort(node.op)) return absl::StrCat("rows of ", node.type.shape.back());
  const SolverSize size = SolverSize::of(graph[node.operands[0]].type);
  std::string text = absl::StrCat("[", size.rows, ",", size.columns, "]");
  if (size.batch > 1) absl::StrAppend(&text, ", ", size.batch, " times");
  return text;
}

}  // namespace braze::ir
