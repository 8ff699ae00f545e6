#include "ir/contraction.h"

#include "ir/function.h"
#include "ir/library/layout.h"
#include "ir/matrix.h"
#include "support/status.h"

namespace braze::ir {
namespace {

absl::Status verify_product(const Graph& graph, const Node& node) {
  const Type& a = graph[node.operands[0]].type;
  const Type& b = graph[node.operands[1]].type;
  BRAZE_RETURN_IF_ERROR(require(a.rank() == 3 && b.rank() == 3 && node.attributes.size() == 2,
                                "an operand's rank or the number of attributes is wrong"));
  const DType result = node.type.dtype;
  const bool fits = a.dtype == DType::kI8 ? result == DType::kI32
                    : is_half(a.dtype)    ? result == a.dtype || result == DType::kF32
                                          : is_float8(a.dtype) && is_half(result);
  BRAZE_RETURN_IF_ERROR(require(fits && b.dtype == a.dtype, "a dtype is wrong"));
  const int depth = depth_axis(a.dtype, 1);
  const int64_t columns = node.type.rank() == 3 ? node.type.shape[2] : 0;
  return require(
      a.shape[0] == b.shape[0] && a.shape[2] == b.shape[depth] &&
          node.type.shape == Dims{a.shape[0], a.shape[1], columns} &&
          (b.shape[3 - depth] == columns || b.shape[3 - depth] == round_up(columns, kChunkHalves)),
      "the shapes do not fit");
}

absl::Status verify_fused_attention(const Graph& graph, const Node& node) {
  const auto type = [&](int operand) -> const Type& { return graph[node.operands[operand]].type; };
  const Type& queries = type(FusedAttention::kQueries);
  const Type& logits = type(FusedAttention::kLogits);
  BRAZE_RETURN_IF_ERROR(require(node.attributes.size() == FusedAttention().attributes().size() &&
                                    queries.rank() == 3 && logits.rank() == 3 &&
                                    node.type.rank() == 4,
                                "a rank or the number of attributes is wrong"));
  const FusedAttention form = FusedAttention::of(node);
  BRAZE_RETURN_IF_ERROR(require(std::min({form.heads_per_key, form.row_tile, form.key_tile}) > 0,
                                "an attribute is not positive"));
  const auto& [dtype, shape] = node.type;
  const int64_t batches = shape[0] * shape[2];
  const int64_t keys = logits.shape[2];
  const int64_t head = round_up(queries.shape[2], kChunkHalves);
  const std::array<Type, 8> expected = {{
      {dtype, {batches, shape[1], head}},
      {dtype, {batches / form.heads_per_key, keys, head}},
      {dtype, {batches / form.heads_per_key, keys, round_up(shape[3], kChunkHalves)}},
      {DType::kF32, {batches, shape[1], keys}},
      {DType::kF32},
      {DType::kBool, {batches, shape[1], keys}},
      {DType::kI32, {batches, ceil_div(shape[1], form.row_tile), ceil_div(keys, form.key_tile)}},
      {DType::kF32, {batches, shape[1], 1}},
  }};
  return require((is_half(dtype) || dtype == DType::kF32) && batches % form.heads_per_key == 0 &&
                     std::ranges::equal(node.operands, expected, {},
                                        [&](NodeId id) { return graph[id].type; }),
                 "an operand's type is wrong");
}

absl::Status verify_score_product(const Graph& graph, const Node& node) {
  const auto type = [&](size_t operand) -> const Type& {
    return graph[node.operands[operand]].type;
  };
  const size_t count = node.operands.size();
  BRAZE_RETURN_IF_ERROR(require(
      (count == ScoreProduct::kLeft + 2 || count == ScoreProduct::kLeft + 4) &&
          node.attributes.size() == ScoreProduct().attributes().size() && node.type.rank() == 4 &&
          node.type.shape[2] == 1 &&
          std::ranges::all_of(node.operands, [&](NodeId id) { return graph[id].type.rank() == 3; }),
      "a rank, or the number of operands or of attributes, is wrong"));
  const ScoreProduct form = ScoreProduct::of(node);
  BRAZE_RETURN_IF_ERROR(
      require(std::min(form.row_tile, form.key_tile) > 0, "an attribute is not positive"));
  const DType dtype = type(ScoreProduct::kValues).dtype;
  const int64_t batches = node.type.shape[0];
  const int64_t rows = node.type.shape[1];
  const int64_t keys = type(ScoreProduct::kValues).shape[1];
  const Dims scores = form.is_transposed ? Dims{batches, keys, rows} : Dims{batches, rows, keys};
  std::vector<Type> expected = {
      {dtype, {batches, keys, round_up(node.type.shape[3], kChunkHalves)}},
      {DType::kF32, scores},
      {DType::kBool, scores},
      {DType::kI32, {batches, ceil_div(rows, form.row_tile), ceil_div(keys, form.key_tile)}}};
  while (expected.size() < count) {
    const int64_t size = round_up(type(expected.size()).shape[2], kChunkHalves);
    expected.insert(expected.end(),
                    {{dtype, {batches, rows, size}}, {dtype, {batches, keys, size}}});
  }
  return require(is_float(dtype) && arithmetic_type(dtype) == DType::kF32 &&
                     (node.type.dtype == dtype || node.type.dtype == DType::kF32) &&
                     std::ranges::equal(node.operands, expected, {},
                                        [&](NodeId id) { return graph[id].type; }),
                 "an operand's type is wrong");
}

absl::Status verify_softmax_state(const Graph& graph, const Node& node) {
  const Node& attention = graph[node.operands[0]];
  return require(attention.op == Op::kFusedAttention && node.attributes.size() == 1 &&
                     node.attributes[0] >= 0 &&
                     node.attributes[0] <= static_cast<int64_t>(SoftmaxState::kReciprocalOfTotal) &&
                     node.type == graph[attention.operands[FusedAttention::kSinks]].type,
                 "it does not have one value for each row of an attention");
}

}  // namespace

ProductShape ProductShape::of(const Graph& graph, const Node& product) {
  const Dims& shape = product.type.shape;
  return {shape[0],
          shape[1],
          shape[2],
          graph[product.operands[0]].type.shape[2],
          product.attributes[0] != 0,
          product.attributes[1]};
}

FusedAttention FusedAttention::of(const Node& node) {
  const Dims& given = node.attributes;
  return {given[0], given[1], given[2], static_cast<Masking>(given[3]), given[4] != 0};
}

Dims FusedAttention::attributes() const {
  return {heads_per_key, row_tile, key_tile, static_cast<int64_t>(masking), has_sinks ? 1 : 0};
}

ScoreProduct ScoreProduct::of(const Node& node) {
  const Dims& given = node.attributes;
  return {given[0], given[1], given[2] != 0, given[3] != 0};
}

Dims ScoreProduct::attributes() const {
  return {row_tile, key_tile, is_transposed ? 1 : 0, clears_values ? 1 : 0};
}

bool is_fusible_attention(const Function& function) {
  constexpr std::array kNames = {kAttentionCall, kCausalAttentionCall, kWeightsCall,
                                 kCausalWeightsCall};
  return std::ranges::count(kNames, function.name) > 0 && function.body.outputs.size() == 1 &&
         arithmetic_type(function.body[function.body.outputs[0]].type.dtype) == DType::kF32;
}

absl::Status verify_contraction(const Graph& graph, const Node& node) {
  if (node.op == Op::kSoftmaxState) return verify_softmax_state(graph, node);
  if (node.op == Op::kScoreProduct) return verify_score_product(graph, node);
  return node.op == Op::kProduct ? verify_product(graph, node)
                                 : verify_fused_attention(graph, node);
}

}  // namespace braze::ir
