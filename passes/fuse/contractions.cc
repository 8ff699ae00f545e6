#include "passes/fuse/contractions.h"

#include "ir/attributes.h"
#include "ir/contraction.h"
#include "ir/matrix.h"
#include "passes/route/strided_view.h"
#include "passes/schedule/product_tiles.h"

namespace braze::passes {
namespace {

using ir::FusedAttention;
using ir::NodeId;
using ir::Op;
using ir::ScoreProduct;

// How often each key and value is read.
int64_t key_readings(const ir::Node& node) {
  if (node.op == Op::kScoreProduct)
    return ir::ceil_div(node.type.shape[1], ScoreProduct::of(node).row_tile);
  const FusedAttention form = FusedAttention::of(node);
  return ir::ceil_div(node.type.shape[1], form.row_tile) * form.heads_per_key;
}

// Whether the operand has a row for each key.
bool is_by_key(const ir::Node& node, int operand) {
  if (node.op == Op::kFusedAttention)
    return operand == FusedAttention::kKeys || operand == FusedAttention::kValues;
  return operand == ScoreProduct::kValues || operand == ScoreProduct::kRight ||
         operand == ScoreProduct::kRight + 2;
}

// Registers hold the sums of both, and shared memory no tile beyond those of the scores.
bool can_share_scores(const ir::Node& a, const ir::Node& b) {
  const ir::Node& longer = a.operands.size() > b.operands.size() ? a : b;
  const auto reads_scores_tile = [&](const ir::Node& node) {
    const NodeId values = node.operands[ScoreProduct::kValues];
    return values == longer.operands[ScoreProduct::kRight] || values == longer.operands.back();
  };
  const size_t common = std::min(a.operands.size(), b.operands.size());
  const auto form = [](const ir::Node& node) {
    const ScoreProduct all = ScoreProduct::of(node);
    return std::tuple(all.row_tile, all.key_tile, all.is_transposed);
  };
  return a.type.shape == b.type.shape && a.type.shape[3] <= 2 * ir::kPanelHalves &&
         form(a) == form(b) && reads_scores_tile(a) && reads_scores_tile(b) &&
         a.operands[ScoreProduct::kValues] != b.operands[ScoreProduct::kValues] &&
         std::equal(a.operands.begin() + ScoreProduct::kMask, a.operands.begin() + common,
                    b.operands.begin() + ScoreProduct::kMask);
}

bool is_small_reduction(const ir::Graph& graph, const ir::Node& node,
                        const ir::MatrixTuning& tuning) {
  return (node.op == Op::kSum || node.op == Op::kMean || node.op == Op::kMax) &&
         ir::reduced_axes(node) == ir::Dims{node.type.rank() - 1} && node.type.size() > 0 &&
         node.type.size() <= tuning.max_prologue_rows &&
         ir::reduced_length(graph, node) <= tuning.max_prologue_length;
}

bool repeats_matrices(const ir::Graph& graph, NodeId id) {
  const ir::Node& node = graph[deepest_view(graph, id).base];
  return node.op == Op::kGather && node.type.size() > graph[node.operands[0]].type.size() &&
         ir::axis_sources(node).size() > 2;
}

std::vector<NodeId> operands_of_pipeline(const ir::Graph& graph, const ir::Node& product,
                                         const ir::Target& target,
                                         absl::FunctionRef<bool(NodeId)> is_stored) {
  if (!target.instructions.async_products || ir::ProductShape::of(graph, product).is_streamed)
    return {};
  std::vector<NodeId> bases;
  for (const int side : {0, 1}) {
    const NodeId operand = product.operands[side];
    const auto found = find_stored_matrices(
        graph, operand, ir::depth_axis(graph[operand].type.dtype, side), is_stored);
    // A matrix that many batches share is not copied for each.
    if (!found || (repeats_matrices(graph, found->base) && !is_stored(found->base))) return {};
    bases.push_back(found->base);
  }
  return bases;
}

}  // namespace

std::vector<ContractionRole> find_contraction_roles(const ir::Graph& graph,
                                                    const ir::Tuning& tuning) {
  std::vector<ContractionRole> roles(graph.size());
  const bool has_product = std::ranges::count(graph.nodes, Op::kProduct, &ir::Node::op) > 0;
  std::vector<NodeId> latest(graph.size(), ir::kNoNode);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    ContractionRole& role = roles[id];
    if (kind(node.op) == ir::OpKind::kContraction) {
      latest[id] = id;
      role.is_epilogue = true;
      continue;
    }
    role.needs_scores = node.op == Op::kScores;
    for (const NodeId operand : node.operands) {
      role.needs_scores |= roles[operand].needs_scores;
      latest[id] = std::max(latest[id], latest[operand]);
    }
    role.is_epilogue = latest[id] != ir::kNoNode &&
                       (kind(node.op) == ir::OpKind::kElementwise || node.op == Op::kReshape) &&
                       std::ranges::all_of(node.operands, [&](NodeId operand) {
                         return latest[operand] != latest[id] || roles[operand].is_epilogue;
                       });
    role.is_widened =
        role.is_epilogue && byte_size(node.type.dtype) > byte_size(graph[latest[id]].type.dtype);
    role.may_be_prologue = has_product && is_small_reduction(graph, node, tuning.matrices) &&
                           ir::reduced_length(graph, node) > tuning.fusion.max_inline_reduction;
  }
  return roles;
}

bool is_tokens(const ir::Graph& graph, const ir::Node& node, int operand) {
  if (node.op != Op::kProduct) return false;
  const auto shape = ir::ProductShape::of(graph, node);
  return shape.is_streamed && operand != shape.weights_operand();
}

bool is_read_for_each_score(const ir::Node& node, int operand) {
  return node.op == Op::kScoreProduct
             ? operand >= ScoreProduct::kTerms && operand <= ScoreProduct::kTiles
             : node.op == Op::kFusedAttention && operand >= FusedAttention::kLogits;
}

double evaluations_of_operand(const ir::Graph& graph, const ir::Node& node, int operand,
                              const ir::MatrixTuning& tuning) {
  const auto size = static_cast<double>(graph[node.operands[operand]].type.size());
  const auto times = [size](int64_t extent, int64_t tile) {
    return size * static_cast<double>(ir::ceil_div(extent, tile));
  };
  if (node.op != Op::kProduct) {
    if (is_by_key(node, operand)) return times(key_readings(node), 1);
    // Only the tiles that are partly hidden look at the mask.
    if (operand ==
        (node.op == Op::kScoreProduct ? int{ScoreProduct::kMask} : FusedAttention::kMask))
      return static_cast<double>(distinct_elements(deepest_view(graph, node.operands[operand])));
    return size;
  }
  const auto shape = ir::ProductShape::of(graph, node);
  const auto base_of = [&](int side) {
    return graph[deepest_view(graph, node.operands[side]).base];
  };
  const int64_t other_extent = operand == 0 ? shape.columns : shape.rows;
  // A tile finds a whole chunk by one index.
  if (!shape.is_streamed && source_of_windows(graph, node.operands[operand]) != ir::kNoNode)
    return size / ir::kChunkHalves;
  if (!shape.is_streamed)
    return base_of(operand).op == Op::kGather ? size : times(other_extent, tuning.tile_rows);
  if (operand == shape.weights_operand()) return times(other_extent, tuning.block_tokens);
  // A warp computes whole steps of tokens for a few steps of weights.
  const double padding = static_cast<double>(ir::round_up(shape.tokens(), ir::kStepColumns)) /
                         static_cast<double>(shape.tokens());
  const bool waits_for_memory =
      is_stored_anyway(base_of(1 - operand)) && shape.tokens() <= ir::kStepColumns;
  return waits_for_memory ? times(other_extent, ir::kWarpRows) * tuning.exposed_token_work /
                                static_cast<double>(shape.tokens())
                          : times(other_extent, ir::kWarpRows) * padding;
}

std::vector<NodeId> operands_to_store(const ir::Graph& graph, const ir::Node& node,
                                      const ir::Target& target,
                                      absl::FunctionRef<bool(NodeId)> is_stored) {
  if (node.op == Op::kProduct) {
    const NodeId image = source_of_windows(graph, node.operands[0]);
    if (image == ir::kNoNode) return operands_of_pipeline(graph, node, target, is_stored);
    // Windows are read a chunk of channels at a time, so an image in another order is copied. So
    // are filters whose taps lie side by side.
    const StridedView view = deepest_view(graph, image);
    return {view.layout.strides.back() == 1 ? view.base : image,
            matrix_operand(graph, node.operands[1]).base};
  }
  if (key_readings(node) <= 2) return {};
  std::vector<NodeId> stored;
  for (int operand = 0; operand < std::ssize(node.operands); ++operand) {
    if (!is_by_key(node, operand)) continue;
    const NodeId id = node.operands[operand];
    ir::IndexPool pool;
    const ir::Dims& shape = graph[id].type.shape;
    const ir::Coordinates at =
        ir::any_element(pool, {shape[0], shape[1], shape[2] / ir::kChunkHalves, ir::kChunkHalves});
    const auto [base, index] =
        beneath_views(pool, graph, id, {at[0], at[1], pool.add(at[3], at[2], ir::kChunkHalves)});
    const ir::Sum first = pool[pool.add(index, at[3], -1)];
    const bool is_in_chunks = pool.stride(index, at[3]) == 1 &&
                              pool.step(first) % ir::kChunkHalves == 0 &&
                              first.constant() % ir::kChunkHalves == 0;
    stored.push_back(is_in_chunks ? base : id);
  }
  return stored;
}

bool can_share_kernel(const ir::Graph& graph, const ir::Node& a, const ir::Node& b) {
  if (a.op == Op::kScoreProduct && b.op == a.op) return can_share_scores(a, b);
  return a.op == Op::kProduct && b.op == Op::kProduct &&
         ir::ProductShape::of(graph, a) == ir::ProductShape::of(graph, b) &&
         graph[a.operands[0]].type == graph[b.operands[0]].type;
}

}  // namespace braze::passes
