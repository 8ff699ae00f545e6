// The operations that are generated as kernels for tensor cores, or, those with scores, for a CPU.
// Their matrices have one batch axis. Elementwise work on the result joins the kernel as its
// epilogue.
#pragma once

#include <algorithm>

#include "absl/status/status.h"
#include "ir/graph.h"

namespace braze::ir {

// Of a kProduct: [batches, rows, depth] by [batches, depth, columns]. The result is of a half type
// or f32. Tensor cores take 8-bit operands only along their rows, so with those the right one is
// [batches, columns, depth]. The result of i8 is i32. The right operand's columns may be padded
// to a multiple of 8.
struct ProductShape {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  // With few tokens, each weight goes from memory to a register, and is used there once.
  bool is_streamed = false;
  // Of all the products that are expected to share its launch.
  int64_t launch_columns = columns;

  static ProductShape of(const Graph& graph, const Node& product);

  // The operand with fewer rows or columns is called the tokens, and the other the weights.
  [[nodiscard]] int64_t tokens() const { return std::min(rows, columns); }
  [[nodiscard]] int weights_operand() const { return rows > columns ? 0 : 1; }
  [[nodiscard]] Dims attributes() const { return {is_streamed ? 1 : 0, launch_columns}; }

  bool operator==(const ProductShape&) const = default;
};

// The axis of that operand of a kProduct along which its terms lie.
inline int depth_axis(DType operands, int side) { return side == 1 && is_half(operands) ? 1 : 2; }

// softmax(where(mask, logits * scale, -infinity)) @ values, of type
// [batches / heads, rows, heads, value size]. `heads` may be 1.
struct FusedAttention {
  enum Operand : uint8_t {
    kQueries,  // [batches, rows, head size]
    kKeys,     // [batches / heads_per_key, keys, head size]
    kValues,   // likewise. Its last axis is padded to a multiple of 8, as the head size is.
    kLogits,   // f32 [batches, rows, keys]: an elementwise function of kScores and of other values
    kScale,    // f32 [], which is positive
    kMask,     // bool, like the logits
    kTiles,    // i32 [batches, row tiles, key tiles]: a Visibility for each
    kSinks,    // f32 [batches, rows, 1]: a further logit, with no value, if `has_sinks`
  };
  enum Visibility : uint8_t { kHidden, kPartial, kVisible };
  enum class Masking : uint8_t {
    kNone,
    kScores,     // and a row with no key gives zeros, here and below
    kValuesToo,  // a hidden key has no effect, even if its value is not finite
    kAdded,      // the logits hold the mask already, and it only says which rows have a key
  };

  int64_t heads_per_key = 1;
  int64_t row_tile = 0;
  int64_t key_tile = 0;
  Masking masking = Masking::kNone;
  bool has_sinks = false;

  static FusedAttention of(const Node& node);
  [[nodiscard]] Dims attributes() const;
};

// An f32 [batches, rows, 1]. The weights are exp((logits - greatest) * scale) / total. A row with
// no key has the total 1.
enum class SoftmaxState : uint8_t { kGreatest, kTotal, kReciprocalOfTotal };

// where(mask, terms, 0) @ values, of type [batches, rows, 1, value size]. The terms are computed
// from one or two matrices of scores, each of which is `left` times the transpose of `right`. So
// are the gradients of attention.
struct ScoreProduct {
  enum Operand : uint8_t {
    kValues,  // [batches, keys, value size], padded to a multiple of 8, as the sizes below are
    kTerms,   // f32 [batches, rows, keys]: an elementwise function of kScores and of other values
    kMask,    // bool, like the terms
    kTiles,   // as in a FusedAttention
    kLeft,    // [batches, rows, size], for kScores 0
    kRight,   // [batches, keys, size]. Two more may follow, for kScores 1.
  };
  static constexpr int kMostScores = 2;

  int64_t row_tile = 0;
  int64_t key_tile = 0;
  bool is_transposed = false;  // the terms and the mask are [batches, keys, rows]
  bool clears_values = false;  // those that are not finite count as 0

  static ScoreProduct of(const Node& node);
  [[nodiscard]] Dims attributes() const;

  static int score_count(const Node& node) {
    return static_cast<int>(node.operands.size() - kLeft) / 2;
  }
  static NodeId left(const Node& node, int scores) { return node.operands[kLeft + 2 * scores]; }
  static NodeId right(const Node& node, int scores) { return node.operands[kRight + 2 * scores]; }
};

// The names of nn::attention's calls. Their arguments are q, k, v, the scale, and any mask.
inline constexpr std::string_view kAttentionCall = "attention";
inline constexpr std::string_view kCausalAttentionCall = "causal_attention";
// These have the same arguments, and give the softmax's result in f32 or f64.
inline constexpr std::string_view kWeightsCall = "attention_weights";
inline constexpr std::string_view kCausalWeightsCall = "causal_attention_weights";
// Whether it is one of those, with a half or an f32 result. Passes may fuse it without inlining it.
bool is_fusible_attention(const Function& function);

absl::Status verify_contraction(const Graph& graph, const Node& node);

}  // namespace braze::ir
