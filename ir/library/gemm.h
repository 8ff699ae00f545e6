// Matrix products: kMatmul as it is traced, and kGemm as a BLAS takes it.
#pragma once

#include <string>
#include <vector>

#include "ir/library/layout.h"

namespace braze::ir {

// How f32 matrices are multiplied. In the order of the public braze::Precision.
enum class Precision : uint8_t { kFull, kTf32, kSplitBf16 };
inline Precision precision_of(const Node& matmul) {
  return matmul.attributes.empty() ? Precision::kFull : Precision(matmul.attributes.front());
}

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

// What the products of a kGemm have in common, and of all that can share its call. The result is
// dense.
struct GemmShape {
  // A run of batches, with its strides in elements.
  struct Level {
    int64_t count;
    int64_t a;
    int64_t b;
    int64_t addend;  // the result's, if there is none
    int64_t result;
  };

  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  MatrixOrder a;
  MatrixOrder b;
  int64_t addend_leading = 0;
  DType input = DType::kF32;
  DType output = DType::kF32;
  std::vector<Level> levels;  // outermost first
  int64_t per_node = 1;       // products

  static GemmShape of(const Graph& graph, const Node& node);
  // Whether one strided call computes this many such nodes.
  [[nodiscard]] bool is_one_strided_call(int64_t nodes) const {
    return nodes == 1 && levels.size() <= 1;
  }
};

// For the descriptors.
absl::Status verify_matmul(const Graph& graph, const Node& node);
absl::Status verify_gemm(const Graph& graph, const Node& node);
std::string describe_gemm(const Graph& graph, const Node& node);
int overwritable_addend(const Node& node);

}  // namespace braze::ir
