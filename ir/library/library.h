// What the attributes of library nodes say.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "ir/graph.h"

namespace braze::ir {

// How f32 matrices are multiplied. In the order of the public braze::Precision.
enum class Precision : uint8_t { kFull, kTf32, kSplitBf16 };
inline Precision precision_of(const Node& matmul) {
  return matmul.attributes.empty() ? Precision::kFull : Precision(matmul.attributes[0]);
}

// Where the elements of a view lie in a stored operand, counted in elements.
struct Layout {
  Dims strides;
  int64_t offset = 0;
  // Each slice adds scalars[slot] * stride to the offset.
  Dims moving_slots;
  Dims moving_strides;

  [[nodiscard]] int64_t start(absl::Span<const Bits> scalars) const;
};
Dims dense_strides(absl::Span<const int64_t> shape);

// A matrix as BLAS takes it.
struct MatrixOrder {
  bool transposed = false;  // the elements of a column are adjacent, not those of a row
  int64_t leading = 0;      // the stride of the other axis
};
// Nothing if BLAS cannot read the last two axes of `strides` as a matrix of these extents.
std::optional<MatrixOrder> matrix_order(int64_t rows, int64_t columns,
                                        absl::Span<const int64_t> strides);

// A number that a call multiplies by: a coefficient, times or over one of the run's scalars.
struct Factor {
  double coefficient = 1;
  int64_t slot = kNoSlot;
  DType dtype = DType::kF32;  // of the slot
  bool divides = false;

  [[nodiscard]] double value(absl::Span<const Bits> scalars) const {
    if (slot == kNoSlot) return coefficient;
    const double scalar = to_double(scalars[slot], dtype);
    return divides ? coefficient / scalar : coefficient * scalar;
  }
  [[nodiscard]] bool is_one() const { return coefficient == 1 && slot == kNoSlot; }
};

enum class Activation : uint8_t { kNone, kGeluTanh };

// activation(alpha * a @ b + beta * addend + bias), of type [batch..., m, n]. The operands are a
// and b, then the addend and the bias where they exist. All have the result's dtype, except that a
// and b may be bf16 for an f32 result.
struct Gemm {
  int64_t k = 0;
  Layout a;                      // [batch..., m, k]
  Layout b;                      // [batch..., k, n]
  std::optional<Layout> addend;  // [batch..., m, n], not transposed
  std::optional<Layout> bias;    // [n], with stride 1
  Factor alpha;
  Factor beta;
  Activation activation = Activation::kNone;
  bool tf32 = false;
  bool whole_addend = false;  // the addend is all of its operand, in order

  static constexpr int kAddendOperand = 2;

  static Gemm of(const Node& node);
  [[nodiscard]] Dims attributes() const;
};

// Batch axes of a Gemm that all of its matrices step through evenly, taken as one.
struct BatchLevel {
  int64_t count = 1;
  int64_t a = 0;  // strides
  int64_t b = 0;
  int64_t addend = 0;
};
// The fewest levels that cover the batches of a result of this shape, outermost first.
std::vector<BatchLevel> batch_levels(const Dims& shape, const Gemm& gemm);

// softmax(scale * q @ k.T + bias) @ v, of type [batch, heads, queries, value size]. The operands
// are q, k and v, then the bias if there is one: [batch or 1, heads or 1, queries, keys].
struct Attention {
  int64_t keys = 0;
  int64_t head_size = 0;
  Layout q;  // [batch, heads, queries, head size]
  Layout k;  // [batch, heads, keys, head size]
  Layout v;  // [batch, heads, keys, value size]
  Factor scale;
  bool causal = false;  // query i sees the keys up to i

  static constexpr int kBiasOperand = 3;

  static Attention of(const Node& node);
  [[nodiscard]] Dims attributes() const;
};

// The attributes of a kGemm or a kAttention that do not name an offset or a factor.
inline absl::Span<const int64_t> call_form(const Node& node) {
  return absl::MakeConstSpan(node.attributes).subspan(1, node.attributes[0]);
}

// The matrices of a solver node's first operand, which holds them transposed.
struct SolverSize {
  int64_t batch = 0;
  int64_t rows = 0;
  int64_t columns = 0;

  static SolverSize of(const Type& operand);
  // The elements of the flat result of kQr, kSvd or kEigh.
  [[nodiscard]] int64_t packed_size(Op op) const;
};

// What the fault of a solver node means. Empty for an op that has none.
std::string_view fault_text(Op op);

// The call in a few words: "[64,128] by [128,32], scaled, plus a bias, then GELU".
std::string describe_library_node(const Graph& graph, const Node& node);

// Checks the types and attributes of any library node but kMatmul.
absl::Status verify_library_node(const Graph& graph, const Node& node);

}  // namespace braze::ir
