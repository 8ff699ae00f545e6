#include "passes/route/generated_attention.h"

#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "ir/attributes.h"
#include "ir/matrix.h"
#include "passes/route/strided_view.h"
#include "passes/route/tile_table.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::DType;
using ir::FusedAttention;
using ir::NodeId;
using ir::Op;

// How many neighbouring matrices of a value with three axes are one and the same.
int64_t repeated_matrices(const ir::Graph& graph, NodeId id) {
  constexpr int64_t kMostHeads = 1024;
  const Dims& shape = graph[id].type.shape;
  for (int64_t count = std::min(shape[0], kMostHeads); count > 1; --count) {
    if (shape[0] % count != 0) continue;
    ir::IndexPool pool;
    const ir::Coordinates at = ir::any_element(pool, {shape[0] / count, count, shape[1], shape[2]});
    const ir::Access source =
        beneath_views(pool, graph, id, {pool.add(at[1], at[0], count), at[2], at[3]});
    if (pool.stride(source.index, at[1]) == 0) return count;
  }
  return 1;
}

NodeId first_of_each(Replacement& out, NodeId id, int64_t count) {
  if (count == 1) return id;
  const auto [dtype, shape] = out.type(id);
  const NodeId groups = out.reshape(id, {shape[0] / count, count, shape[1], shape[2]});
  const NodeId first = out.add({Op::kSlice,
                                {dtype, {shape[0] / count, 1, shape[1], shape[2]}},
                                {groups},
                                ir::leading_window(4)});
  return out.reshape(first, {shape[0] / count, shape[1], shape[2]});
}

// A warp has 16 queries, and of each a tile's scores and a result in its registers. A warpgroup is
// a block of its own, so that one's softmax overlaps another's products.
int64_t queries_in_tile(int64_t head, const ir::Target& target) {
  const ir::MatrixTuning& tuning = target.tuning->matrices;
  const bool is_cramped =
      head > 2 * ir::kPanelHalves && target.shared_bytes_per_block < tuning.roomy_shared_bytes;
  return is_cramped || target.instructions.async_products ? tuning.tile_rows / 2 : tuning.tile_rows;
}

void choose_tiles(FusedAttention& form, int64_t rows, int64_t head, const ir::Target& target) {
  if (!target.is_simt()) {
    std::tie(form.row_tile, form.key_tile) = lane_tile(rows, head, 1, target);
    return;
  }
  const bool decodes = rows <= ir::kWarpRows;
  form.row_tile = decodes ? ir::kWarpRows : queries_in_tile(head, target);
  const int64_t widest_for_more_keys = decodes ? ir::kPanelHalves : 2 * ir::kPanelHalves;
  form.key_tile = (decodes ? 64 : 32) * (head <= widest_for_more_keys ? 2 : 1);
}

// Whether the permutation moves the heads of attention's result behind its rows.
bool moves_heads(const ir::Node& permutation, const Dims& result) {
  const Dims& wanted = permutation.type.shape;
  const size_t rank = wanted.size();
  if (rank < 3) return false;
  Dims exchange(rank);
  std::iota(exchange.begin(), exchange.end(), 0);
  std::swap(exchange[rank - 3], exchange[rank - 2]);
  return ir::permutation(permutation) == exchange && result[2] == 1 &&
         result[1] == wanted[rank - 3] && result[3] == wanted.back();
}

}  // namespace

Dims three_axes(const Dims& shape) {
  return {ir::product(absl::MakeConstSpan(shape).first(shape.size() - 2)), shape[shape.size() - 2],
          shape.back()};
}

// The rows and their results stay on the stack, and at least near the L1 cache.
std::pair<int64_t, int64_t> lane_tile(int64_t rows, int64_t head, int scores,
                                      const ir::Target& target) {
  const ir::MatrixTuning& tuning = target.tuning->matrices;
  const int64_t most = std::bit_floor<uint64_t>(tuning.lane_query_elements / scores /
                                                std::max<int64_t>(head, ir::kPanelHalves));
  return {
      std::max<int64_t>(std::min<int64_t>(std::bit_ceil<uint64_t>(rows), most), target.warp_size),
      std::min(most, tuning.lane_keys)};
}

std::string_view obstacle_to_generating(const ir::Graph& graph, const AttentionOperands& operands,
                                        const ir::Target& target) {
  if (target.is_simt() && !target.instructions.tensor_cores)
    return "Attention is not fused: that takes a GPU from sm_80 on.";
  const ir::Type& queries = graph[operands.queries].type;
  const ir::Type& values = graph[operands.values].type;
  const bool takes_dtype =
      ir::is_half(queries.dtype) || (!target.is_simt() && queries.dtype == DType::kF32);
  if (!takes_dtype || graph[operands.keys].type.dtype != queries.dtype ||
      values.dtype != queries.dtype)
    return target.is_simt()
               ? "Attention is not fused: that takes q, k and v all in f16 or all in bf16."
               : "Attention is not fused: that takes q, k and v all in f16, all in bf16 or all in "
                 "f32.";
  const bool has_few_queries = three_axes(queries.shape)[1] <= ir::kWarpRows;
  if (!target.is_simt() && has_few_queries)
    return "Attention is not fused: on the CPU, that takes more than 16 queries.";
  const ir::MatrixTuning& tuning = target.tuning->matrices;
  const int64_t head = std::max(queries.shape.back(), values.shape.back());
  // Two tiles each of 64 keys and values have to fit, with room for the list of tiles.
  const int64_t least_bytes =
      4 * 64 * ir::round_up(head, ir::kPanelHalves) * 2 + tuning.max_key_tiles * 4;
  if (head > tuning.largest_head ||
      (has_few_queries && least_bytes > target.shared_bytes_per_block))
    return "Attention is not fused: its heads are larger than 256, or than this GPU has room for.";
  if (three_axes(values.shape)[1] > tuning.max_key_tiles * 32 ||
      queries.size() / queries.shape.back() > tuning.largest_extent)
    return "Attention is not fused: it has more than 262,144 keys, or 2^30 queries in all.";
  return {};
}

NodeId generate_attention(Replacement& out, const AttentionOperands& operands, const Logits& logits,
                          FusedAttention::Masking masking, NodeId has_key,
                          const ir::Target& target) {
  const ir::MatrixTuning& tuning = target.tuning->matrices;
  const Dims scores = out.type(logits.scores).shape;
  const auto flat = [&](NodeId id) { return out.reshape(id, three_axes(out.type(id).shape)); };
  NodeId keys = flat(operands.keys);
  NodeId values = flat(operands.values);
  const int64_t group =
      std::gcd(repeated_matrices(out.graph(), keys), repeated_matrices(out.graph(), values));
  keys = out.pad(first_of_each(out, keys, group), 1, ir::kChunkHalves);
  values = out.pad(first_of_each(out, values, group), 1, ir::kChunkHalves);
  const int64_t head = std::max(out.type(keys).shape[2], out.type(values).shape[2]);

  // A few queries of the heads that share their keys become the rows of one tile.
  auto [batches, rows] = std::pair(three_axes(scores)[0], three_axes(scores)[1]);
  int64_t packed = target.is_simt() ? group : 1;
  const int64_t most_rows =
      head > 2 * ir::kPanelHalves ? ir::kWarpRows : queries_in_tile(head, target);
  while (packed > 1 && (group % packed != 0 || packed * rows > most_rows)) --packed;
  batches /= packed;
  rows *= packed;
  FusedAttention form{.heads_per_key = group / packed, .has_sinks = logits.sinks != ir::kNoNode};
  choose_tiles(form, rows, head, target);

  NodeId mask = whole_mask(out, logits);
  TileTable table(out, scores, form.row_tile, form.key_tile);
  NodeId tiles = ir::kNoNode;
  if (mask == ir::kNoNode) {
    form.masking =
        has_key == ir::kNoNode ? FusedAttention::Masking::kNone : FusedAttention::Masking::kAdded;
    mask = has_key == ir::kNoNode ? out.constant(1, {DType::kBool, scores}) : has_key;
    tiles = table.all(FusedAttention::kVisible);
  } else {
    form.masking = masking;
    const bool heads_agree = logits.mask == ir::kNoNode ||
                             repeated_matrices(out.graph(), flat(logits.mask)) % packed == 0;
    tiles = heads_agree ? table.of(mask, logits.mask == ir::kNoNode, tuning)
                        : table.all(FusedAttention::kPartial);
  }

  const auto in_rows = [&](NodeId id) {
    return out.reshape(id, {batches, rows, out.type(id).shape.back()});
  };
  ir::Type result = out.type(operands.queries);
  result.shape.back() = out.type(operands.values).shape.back();
  const NodeId fused = out.add(
      {Op::kFusedAttention,
       {result.dtype, {batches, rows, 1, result.shape.back()}},
       {out.pad(in_rows(operands.queries), 1, ir::kChunkHalves), keys, values, in_rows(logits.rest),
        value_of(out, logits.scale), in_rows(mask), first_of_each(out, flat(tiles), packed),
        form.has_sinks ? in_rows(logits.sinks)
                       : out.constant(0, {DType::kF32, {batches, rows, 1}})},
       form.attributes()});
  return out.reshape(fused, result.shape);
}

ir::Graph fold_head_permutations(const ir::Graph& graph) {
  absl::flat_hash_map<NodeId, NodeId> permutations;  // by attention
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::kPermute) continue;
    const NodeId fused = ir::behind_reshapes(graph, graph[id].operands[0]);
    if (graph[fused].op == Op::kFusedAttention && moves_heads(graph[id], graph[fused].type.shape))
      permutations.try_emplace(fused, id);
  }
  ir::Rewriter rewriter(graph);
  absl::flat_hash_map<NodeId, NodeId> moved;  // by attention and by permutation
  for (NodeId id = 0; id < graph.size(); ++id) {
    ir::Node node = rewriter.translate(id);
    Replacement out(rewriter, id);
    if (const auto found = permutations.find(id); found != permutations.end()) {
      const Dims before = node.type.shape;
      const Dims& wanted = graph[found->second].type.shape;
      Dims& shape = node.type.shape;
      shape[2] = wanted[wanted.size() - 2];
      shape[0] /= shape[2];
      const ir::Type by_head{node.type.dtype, {shape[0], shape[2], shape[1], shape[3]}};
      const NodeId attention = out.add(std::move(node));
      moved.insert({{id, attention}, {found->second, attention}});
      rewriter.replace(
          id, out.reshape(out.add({Op::kPermute, by_head, {attention}, {0, 2, 1, 3}}), before));
    } else if (moved.contains(id)) {
      rewriter.replace(id, out.reshape(moved[id], node.type.shape));
    } else {
      if (node.op == Op::kSoftmaxState && moved.contains(graph[id].operands[0]))
        node.operands[0] = moved[graph[id].operands[0]];
      rewriter.replace(id, std::move(node));
    }
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
